// Finds the words in which the answers of a task differ.

const MAX_LCS_TABLE_SIZE = 6e6;

// Returns, for each text, the [start, end) character ranges that some other text lacks.
function findDifferingSpans(texts) {
  let tokenLists = tokenizeTexts(texts, "word");
  // Very long answers are compared by sentence, which keeps the LCS table small.
  if (Math.max(...tokenLists.map((tokens) => tokens.length)) ** 2 > MAX_LCS_TABLE_SIZE) {
    tokenLists = tokenizeTexts(texts, "sentence");
  }
  const changedIndices = tokenLists.map(() => new Set());
  for (let left = 0; left < texts.length; left++) {
    for (let right = left + 1; right < texts.length; right++) {
      markChangedTokens(
        tokenLists[left],
        tokenLists[right],
        changedIndices[left],
        changedIndices[right],
      );
    }
  }
  return texts.map((text, index) =>
    mergeChangedTokens(text, tokenLists[index], changedIndices[index]),
  );
}

// Returns, for each text, its non-blank segments as {text, offset}.
function tokenizeTexts(texts, granularity) {
  const segmenter = new Intl.Segmenter(undefined, { granularity });
  const createToken = ({ segment, index }) => ({ text: segment, offset: index });
  return texts.map((text) =>
    Array.from(segmenter.segment(text), createToken).filter((token) => token.text.trim()),
  );
}

// Adds to `leftChanged` and `rightChanged` the indices of the tokens outside the longest common
// subsequence (LCS). The common prefix and suffix are skipped. If the table for the remainder
// would be too large, the whole remainder is marked as changed.
function markChangedTokens(left, right, leftChanged, rightChanged) {
  const isEqual = (i, j) => left[i].text === right[j].text;
  let start = 0;
  let leftEnd = left.length;
  let rightEnd = right.length;
  while (start < leftEnd && start < rightEnd && isEqual(start, start)) start++;
  while (start < leftEnd && start < rightEnd && isEqual(leftEnd - 1, rightEnd - 1)) {
    leftEnd--;
    rightEnd--;
  }
  let [i, j] = [start, start];
  const width = rightEnd - start + 1;
  if (width * (leftEnd - start) <= 2 * MAX_LCS_TABLE_SIZE) {
    const lengths = new Uint16Array(width * (leftEnd - start + 1));
    const getIndex = (row, column) => (row - start) * width + column - start;
    for (let row = leftEnd - 1; row >= start; row--) {
      for (let column = rightEnd - 1; column >= start; column--) {
        const index = getIndex(row, column);
        lengths[index] = isEqual(row, column)
          ? lengths[index + width + 1] + 1
          : Math.max(lengths[index + width], lengths[index + 1]);
      }
    }
    while (i < leftEnd && j < rightEnd) {
      if (isEqual(i, j)) [i, j] = [i + 1, j + 1];
      else if (lengths[getIndex(i + 1, j)] >= lengths[getIndex(i, j + 1)]) leftChanged.add(i++);
      else rightChanged.add(j++);
    }
  }
  while (i < leftEnd) leftChanged.add(i++);
  while (j < rightEnd) rightChanged.add(j++);
}

// Returns the changed tokens as spans. Tokens that only spaces separate share one span.
function mergeChangedTokens(text, tokens, changedIndices) {
  const spans = [];
  for (const [index, token] of tokens.entries()) {
    if (!changedIndices.has(index)) continue;
    const end = token.offset + token.text.length;
    const lastSpan = spans.at(-1);
    if (lastSpan && /^ *$/.test(text.slice(lastSpan[1], token.offset))) lastSpan[1] = end;
    else spans.push([token.offset, end]);
  }
  return spans;
}
