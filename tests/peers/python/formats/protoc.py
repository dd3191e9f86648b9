"""Compiles .proto files with the protoc of grpcio-tools, which has the well-known types."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet


def compile_file(
    file: Path, imports: Iterable[FileDescriptorProto] = ()
) -> Sequence[FileDescriptorProto]:
    """Gives all that the file imports, from `imports` or from beside it, and lastly itself."""
    with TemporaryDirectory() as folder:
        given, output = Path(folder, "given"), Path(folder, "output")
        given.write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", "--include_imports"]
        command += [f"--descriptor_set_in={given}", f"--descriptor_set_out={output}"]
        command += [f"--proto_path={file.parent}", str(file)]
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            sys.exit(f"error: protoc cannot compile {file}")
        return FileDescriptorSet.FromString(output.read_bytes()).file


def compile_text(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    with TemporaryDirectory() as folder:
        file = Path(folder, "registered-schema.proto")
        file.write_text(text)
        return compile_file(file, imports)[-1]
