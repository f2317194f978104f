import runpy

import numba
import pytest

SOURCE = "from hf_diversity.core.jit import cached_njit\n@cached_njit(nogil=True)\ndef double(x):\n    return 2 * x\n"


@pytest.mark.parametrize("is_writable", [True, False])
def test_functions_compile_with_or_without_a_place_for_the_cache(tmp_path, monkeypatch, is_writable):
    """Files stand where the folders would be made, since permissions do not stop root."""
    (module := tmp_path / "module.py").write_text(SOURCE)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(module))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    if not is_writable:
        (tmp_path / "__pycache__").touch()
    assert runpy.run_path(str(module))["double"](4) == 8
    assert bool(list(tmp_path.rglob("*.nbi"))) == is_writable
