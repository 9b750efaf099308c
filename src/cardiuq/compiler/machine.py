"""Machine code for this CPU, kept on disk between processes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from cardiuq.compiler.emit import Program, emit
from cardiuq.core.cache import cached


@dataclass(frozen=True)
class Cpu:
    name: str
    features: str

    @property
    def avx512(self) -> bool:
        return {"+avx512f", "+avx512dq"} <= set(self.features.split(","))


@cache
def host() -> Cpu:
    return Cpu(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@dataclass(frozen=True)
class MachineCode:
    """Loaded functions, valid while this object lives, and the notes that their builder left."""

    engine: llvm.ExecutionEngine
    notes: Mapping[str, Any]

    @classmethod
    def link(cls, code: bytes, notes: Mapping[str, Any]) -> MachineCode:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target(host()))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return cls(engine, notes)

    def address(self, function: str) -> int:
        return self.engine.get_function_address(function)


def load(key: object, build: Callable[[], tuple[Program | ir.Module, Mapping[str, Any]]]) -> MachineCode:
    """Return the program that `key` identifies. `build` is called only if the cache lacks it."""
    cpu = host()

    def make() -> bytes:
        program, notes = build()
        return json.dumps(notes).encode() + b"\n" + object_code(program, cpu)

    notes, code = cached("kernels", [key, llvmlite.__version__, cpu.name, cpu.features], make).split(b"\n", 1)
    return MachineCode.link(code, json.loads(notes))


def _target(cpu: Cpu) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    # Position-independent code reaches its constants without a register for each address.
    return target.create_target_machine(cpu.name, cpu.features, opt=2, reloc="pic", codemodel="small")


def object_code(program: Program | ir.Module, cpu: Cpu) -> bytes:
    target = _target(cpu)
    written = program if isinstance(program, ir.Module) else emit(program, avx512=cpu.avx512)
    module = llvm.parse_assembly(str(written))
    module.triple, module.data_layout = target.triple, str(target.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target.emit_object(module)
