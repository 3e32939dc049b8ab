"""A compiler pipeline for helpers, which are only ever linked into kernels.

Numba optimises every function together with all its callees, and makes machine code of the whole. So a helper that is
six calls deep would be compiled seven times. Here a helper stops at LLVM's intermediate form, and only its kernel's
module is optimised and made into machine code.
"""

from typing import Any

from numba.core import codegen, compiler


class _WithoutMachineCode:
    """Stands for the code generator where Numba would write to a function's globals, which do not exist."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _HelperLibrary(codegen.JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        return _WithoutMachineCode(self._codegen)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class HelperCompiler(compiler.Compiler):
    def __init__(self, typing_context: Any, target_context: Any, library: Any, *args: Any) -> None:
        super().__init__(typing_context, target_context, _HelperLibrary(target_context.codegen(), "helper"), *args)
