"""What a forked kernel finishes as it ends, although it does not wait for its whole teardown."""

import gzip
import zipfile

import pytest

from jupyter_slots.core.messages import Phase

WORK = """
import atexit, ctypes, gzip, io, threading, time, zipfile
plain = open('plain', 'w'); plain.write('flushed')
packed = gzip.open('packed', 'wt'); packed.write('finished')
atexit.register(lambda: open('handler', 'w').write(str(len(data))))
late = threading.Thread(target=lambda: (time.sleep(0.5), open('thread', 'w').close())); late.start()
class Note:
    def __init__(self, name): self.name = name
    def __del__(self, open=open): open(self.name, 'w').close()
own = Note('own')
libc = ctypes.CDLL(None); libc.strdup.restype = ctypes.c_void_p
libc['__cxa_atexit'](libc.system, ctypes.c_void_p(libc.strdup(b'echo > from-c')), None)
"""
SMALL = (
    "import weakref; data = [set()]\n"
    "weakref.WATCH = weakref.ref(data[0], lambda _, open=open: open('within', 'w').close())"
)
LARGE = f"{SMALL}\ndata.append(b'x' * 300 * 2**20)"
REMOTE = """
class Remote(io.RawIOBase):
    __module__ = 'gzip'  # as if a library had it
    def writable(self): return True
    def close(self, open=open): open('finalised', 'w').close()
data.append(Remote())
"""
HIDDEN = (
    "data.append(zipfile.ZipFile('archive', 'w')); _ = data[-1].writestr('name', 'text')\n"
    "zipfile.LOG = open('log', 'w'); zipfile.LOG.write('kept by a module')"
)


def ended(make_site, *cells):
    site = make_site(runtime="process")
    plan = site.launch(mem=800)
    with site.client(plan) as client:
        for cell in (WORK, *cells):
            assert "Error" not in client.run(cell)
        client.send("exit()")
        assert site.reach(plan, Phase.EXITED).exit.code == 0
    assert (site.home / "plain").read_text() == "flushed"
    assert gzip.decompress((site.home / "packed").read_bytes()) == b"finished"
    assert all((site.home / name).exists() for name in ("handler", "thread", "own", "from-c"))
    assert site.evaluate(site.restart(plan), "'data' in dir()") == "False"
    return site.home


@pytest.mark.parametrize(
    ("data", "is_taken_apart"), [(SMALL, True), (LARGE, False)], ids=["small", "large"]
)
def test_handlers_run_and_files_are_finished_but_a_large_kernel_is_not_taken_apart(
    make_site, data, is_taken_apart
):
    assert (ended(make_site, data) / "within").exists() == is_taken_apart


def test_a_file_that_is_open_anywhere_brings_the_whole_teardown(make_site):
    home = ended(make_site, LARGE, HIDDEN)
    assert zipfile.ZipFile(home / "archive").read("name") == b"text"
    assert (home / "log").read_text() == "kept by a module"


@pytest.mark.parametrize(
    "cell",
    ["circle = Note('finalised'); circle.me = circle", "data.append(Note('finalised'))", REMOTE],
    ids=["in a circle", "in a list", "a remote file"],
)
def test_so_does_a_finaliser_of_the_users_or_of_a_file_with_no_descriptor(make_site, cell):
    assert (ended(make_site, LARGE, cell) / "finalised").exists()
