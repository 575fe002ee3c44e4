"""Run a chapter in fresh environments, made as Binder and Colab make theirs.

`python tests/launch.py [PYTHON]` needs the package index, and contacts neither service. PYTHON
stands for Colab's interpreter.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
CHAPTER = ROOT / "chapters" / "07-adaptive-thresholding.ipynb"
sys.path.insert(0, str(ROOT / "chapters" / "assets"))

from book_launch import self_installing  # noqa: E402

RUN = "import nbclient, nbformat; nbclient.execute(nbformat.read('chapter.ipynb', 4))"


def run(notebook, python, *requirements):
    with tempfile.TemporaryDirectory() as folder:
        programs = Path(folder, "environment", "bin")
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", python, "--seed", programs.parent], check=True)
        install = [*uv, "pip", "install", "--python", programs.parent, "nbclient", "ipykernel"]
        subprocess.run([*install, *requirements], cwd=ROOT, check=True)
        nbformat.write(notebook, Path(folder, "chapter.ipynb"))
        script = f'. {programs}/activate && unset PYTHONPATH && python -c "{RUN}"'
        subprocess.run(["sh", "-c", script], cwd=folder, check=True)


if __name__ == "__main__":
    run(nbformat.read(CHAPTER, as_version=4), sys.executable, "-r", ".binder/requirements.txt")
    print("The chapter ran with Binder's requirements.", flush=True)
    run(self_installing(CHAPTER, ROOT.as_uri()), [sys.executable, *sys.argv[1:]][-1])
    print("Colab's copy of the chapter installed the package, and ran.")
