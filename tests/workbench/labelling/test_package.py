import subprocess
import sys


def test_with_labels_imports_no_notebook_library():
    # Reading an attribute resolves the lazy import.
    code = (
        "import sys; from cascade.workbench.labelling import with_labels; with_labels.__name__; "
        "print({'pandas', 'IPython', 'ipywidgets', 'anywidget'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
