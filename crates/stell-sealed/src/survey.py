"""Says which files of this interpreter a package needs. It reads the package, and runs none of it.

Standard input is each of the package's sources as a name, a NUL, its text and a NUL. Standard
output is each file of the runtime as a line of its size and its name, and then its bytes.
"""

import _ast
import sys

# Importing these does something other than define a module.
UNSAFE = {"antigravity", "this", "idlelib", "turtledemo", "test", "__main__", "__hello__"}
# What these load only when they are called.
LAZY = {"collections": ["heapq"]} | dict.fromkeys(("datetime", "time"), ("_strptime", "warnings"))


def imports(node: object, needed: bool = True) -> "list[tuple[str, bool]]":
    """The absolute imports at any depth of a syntax tree, and whether each is outside a `try`."""
    if isinstance(node, _ast.Import):
        return [(alias.name, needed) for alias in node.names]
    if isinstance(node, _ast.ImportFrom) and node.module and not node.level:
        return [(node.module, needed)] + [(f"{node.module}.{it.name}", False) for it in node.names]
    needed = needed and not isinstance(node, _ast.Try)
    children = list(vars(node).values()) if isinstance(node, _ast.AST) else node
    if not isinstance(children, list):
        return []
    return [found for child in children for found in imports(child, needed)]


def load_imports() -> None:
    """Imports what the package would, of the standard library."""
    words = sys.stdin.buffer.read().split(b"\0")[:-1]
    sources = {name.decode(): text for name, text in zip(words[::2], words[1::2], strict=True)}
    own = {name.split("/")[0].removesuffix(".py") for name in sources}
    for name in own & sys.stdlib_module_names:
        sys.exit(f"the package's module {name} has the name of a standard one")
    for file, text in sources.items():
        try:
            wanted = imports(compile(text, file, "exec", _ast.PyCF_ONLY_AST))
        except SyntaxError as error:
            sys.exit(f"{file}:{error.lineno}: {error.msg}")
        for name, needed in wanted:
            top = name.split(".")[0]
            if top in sys.stdlib_module_names and not UNSAFE & {top, name.split(".")[-1]}:
                for module in (name, *LAZY.get(top, ())):
                    # It may be a function, or a module of another system that the package can lack.
                    try:
                        __import__(module)
                    except ImportError:
                        continue
            elif needed and top not in own:
                sys.exit(f"{file} imports {name}, which is not in the runtime's standard library")


def loader_of(program: bytes) -> str:
    """The dynamic loader that a 64-bit ELF program names, if any."""

    def number(at: int, size: int) -> int:
        return int.from_bytes(program[at : at + size], "little")

    for at in range(number(32, 8), number(32, 8) + 56 * number(56, 2), 56):
        if number(at, 4) == 3:
            return program[number(at + 8, 8) :][: number(at + 32, 8) - 1].decode()
    return ""


def survey() -> "dict[str, bytes]":
    """The runtime's files, by their names in it."""
    # A module can put another in its place, so each file is noted as it is read.
    read: list[object] = []
    sys.addaudithook(lambda event, args: read.extend(args[:1] if event == "exec" else ()))
    load_imports()
    for codec in ("ascii", "latin_1", "utf_8", "utf_8_sig"):
        __import__(f"encodings.{codec}")
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    paths = {spec.origin for spec in specs if spec and spec.has_location}
    paths |= {it for code in read if (it := getattr(code, "co_filename", "")).startswith("/")}

    import marshal
    import os
    import subprocess
    from importlib.util import MAGIC_NUMBER
    from pathlib import Path

    library = Path(os.__file__).parent
    inside = library.relative_to(sys.base_prefix)
    files = {"bin/python3": Path(sys.executable).read_bytes(), f"{inside}/lib-dynload/.keep": b""}
    # The interpreter finds its library by `os`.
    for path in map(Path, paths | {os.__file__}):
        if path.suffix == ".py":
            name = inside / path.relative_to(library)
            code = compile(path.read_bytes(), f"/runtime/{name}", "exec", dont_inherit=True)
            files[f"{name}c"] = MAGIC_NUMBER + bytes(12) + marshal.dumps(code)
        else:
            files[f"{inside}/lib-dynload/{path.name}"] = path.read_bytes()
    if not (loader := loader_of(files["bin/python3"])):
        sys.exit(f"{sys.executable} is not a dynamically linked program")
    files["ld.so"] = Path(loader).read_bytes()
    for program in [os.path.realpath(sys.executable), *(it for it in paths if it.endswith(".so"))]:
        listed = subprocess.run([loader, "--list", program], capture_output=True, check=False)
        for line in listed.stdout.decode().splitlines():
            needed, arrow, found = line.strip().rsplit(" (", 1)[0].partition(" => ")
            if needed != loader and (arrow or needed.startswith("/")):
                files[f"lib/{Path(needed).name}"] = Path(found or needed).read_bytes()
    return files


if sys.implementation.name != "cpython" or not hasattr(sys, "stdlib_module_names"):
    sys.exit(f"{sys.executable} is not CPython 3.10 or later")
for file_name, content in {**survey(), "VERSION": sys.version.split()[0].encode()}.items():
    sys.stdout.buffer.write(f"{len(content)} {file_name}\n".encode() + content)
