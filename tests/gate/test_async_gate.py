import asyncio

from helpers.model_server import make_completion

from cascade.serving import Gate


def test_gate_matches_answers_to_concurrent_requests(gate_harness):
    gate_harness.responses["fast"] = lambda body: make_completion(body["messages"][0]["content"])
    prompts = [str(index) for index in range(40)]

    async def send_requests():
        async with Gate(gate_harness.config_path, transport=gate_harness.transport) as gate:
            return await asyncio.gather(*map(gate.complete, prompts))

    assert [result.text for result in asyncio.run(send_requests())] == prompts
