"""A compiled kernel as bytes, and back. Loading skips the work that Numba's own does in case it is needed later."""

import pickle
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler, serialize
from numba.core.runtime import rtsys


class _Library(codegen.JITCodeLibrary):
    """Machine code whose bitcode is parsed only if a new kernel calls it. Parsing is most of Numba's time to load."""

    def __init__(self, owner: Any, name: str, machine_code: bytes, bitcode: bytes) -> None:
        super().__init__(owner, name)
        self._bitcode = bitcode
        self.enable_object_caching()
        self._set_compiled_object(machine_code)
        self._finalize_final_module()

    def _get_module_for_linking(self) -> Any:
        return binding.parse_bitcode(self._bitcode)

    def get_pointer_to_function(self, name: str) -> int:
        return self._codegen._engine.get_function_address(name)


def dumps(compiled: Any) -> bytes:
    """Return the bytes of Numba's `CompileResult`, without its annotated listing of the source."""
    (name, _, code), description, environment, signature, _, _, _, initialisers, environments = compiled._reduce()
    return serialize.dumps((name, code, description, environment, signature, initialisers, environments))


def loads(payload: bytes, context: Any) -> Any:
    """Undo `dumps`, and link the kernel into this process."""
    name, code, description, environment, signature, initialisers, environments = pickle.loads(payload)
    machine_code, bitcode = code
    if b"NRT_" in machine_code:  # starting Numba's runtime compiles it, and few kernels use it
        rtsys.initialize(context)
    for initialise in initialisers or ():
        initialise()
    library = _Library(context.codegen(), name, machine_code, bitcode)
    entry_point = context.get_executable(library, description, environment)
    for other in environments:
        library.codegen.set_env(other.env_name, other)
    return compiler.compile_result(
        target_context=context,
        typing_context=context.typing_context,
        library=library,
        environment=environment,
        entry_point=entry_point,
        fndesc=description,
        signature=signature,
        objectmode=False,
        lifted=(),
        reload_init=initialisers,
        referenced_envs=environments,
    )
