"""A damaged or unwritable cache of compiled code costs one compilation, and never a failure or a wrong result."""

import json
import os
import subprocess
import sys

from tests.support import write

KERNEL = """
@kernel
def {name}(number):
    return number + 0x12345678
"""
REPORT = """
for name in {names}:
    compiled = globals()[name]
    result = compiled(json.loads(sys.argv[1]))
    print(json.dumps([name, result - 0x12345678, "loaded" if compiled.stats.cache_hits else "compiled"]))
"""


def with_another_constant(content):
    """Damage only the machine code, so that the file still unpickles."""
    constant = (0x12345678).to_bytes(4, "little")
    return content.replace(constant, b"\x11" * 4)


DAMAGE = {
    "empty_index": ("nbi", lambda content: b""),
    "truncated_index": ("nbi", lambda content: content[: len(content) // 2]),
    "garbled_index": ("nbi", lambda content: content[:40] + content[:39:-1]),
    "empty_data": ("nbc", lambda content: b""),
    "truncated_data": ("nbc", lambda content: content[: len(content) // 2]),
    "garbled_data": ("nbc", lambda content: content[::-1]),
    "garbled_code": ("nbc", with_another_constant),
}


class Program:
    """A script with a cache folder of its own. It has one tiny kernel for each name, so one run tries many cases."""

    def __init__(self, folder, names):
        self.names = list(names)
        self.cache = folder / "cache"
        kernels = "".join(KERNEL.format(name=name) for name in names)
        header = "import json, sys\nfrom bpe.kernels.jit import kernel\n"
        self.script = write(folder / "program.py", header + kernels + REPORT.format(names=self.names))

    def run(self, number=1, largest_file=None):
        """Check each kernel's result, and return whether it was "loaded" or "compiled"."""
        start = f"import runpy; runpy.run_path({str(self.script)!r})"
        if largest_file is not None:
            start = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{largest_file}] * 2); {start}"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(self.cache), "XDG_CACHE_HOME": str(self.cache)}
        command = [sys.executable, "-B", "-c", start, str(number)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
        assert (done.returncode, done.stderr) == (0, "")
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        assert {name: result for name, result, _ in rows} == dict.fromkeys(self.names, number)
        return {name: origin for name, _, origin in rows}

    def damage(self, name):
        suffix, change = DAMAGE[name]
        (file,) = self.cache.rglob(f"*.{name}_*.{suffix}")
        content = file.read_bytes()
        assert change(content) != content
        file.write_bytes(change(content))


def test_damaged_files_are_compiled_again_and_repaired(tmp_path):
    program = Program(tmp_path, [*DAMAGE, "intact"])
    program.run()
    for name in DAMAGE:
        program.damage(name)
    expected = dict.fromkeys(DAMAGE, "compiled") | {"intact": "loaded"}
    assert program.run(largest_file=0) == expected  # a full disk prevents the repair, and nothing else
    assert program.run() == expected
    assert program.run() == dict.fromkeys(expected, "loaded")


def test_a_failed_write_does_not_leave_the_index_pointing_to_code_for_other_types(tmp_path):
    program = Program(tmp_path, ["empty_index"])
    program.run(1)
    (data,) = program.cache.rglob("*.nbc")
    for_integers = data.read_bytes()
    program.damage("empty_index")
    program.run(0.5, largest_file=len(for_integers) // 2)  # the index fits, and the code does not
    assert sorted(file.suffix for file in data.parent.iterdir()) == [".nbc", ".nbi"]
    assert data.read_bytes() == for_integers
    assert program.run(0.5) == {"empty_index": "compiled"}


def test_kernels_run_where_no_cache_folder_can_be_made(tmp_path):
    program = Program(tmp_path, ["uncached"])
    # Files stand where the folders would be, because permissions would not stop root.
    write(program.cache, "")
    write(tmp_path / "__pycache__", "")
    assert program.run() == {"uncached": "compiled"}
    assert not list(tmp_path.rglob("*.nbi"))
