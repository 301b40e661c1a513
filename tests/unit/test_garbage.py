import gc
import sys
from functools import partial

import pytest

from pytest_vf.garbage import WHILE_PLAYING, fewer_collections, importing


@pytest.mark.parametrize(("own", "meanwhile"), [(700, WHILE_PLAYING[0]), (0, 0), (10**6, 10**6)])
def test_the_callers_setting_comes_back_after_runs_that_overlap(request, own, meanwhile):
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(own)
    first, second = fewer_collections(), fewer_collections()
    first.__enter__()
    with second:
        assert gc.get_threshold()[0] == meanwhile
        first.__exit__(None, None, None)
    assert gc.get_threshold()[0] == own


@pytest.mark.parametrize("is_enabled", [True, False])
def test_an_import_that_fails_leaves_the_collector_as_it_was(request, is_enabled):
    request.addfinalizer(gc.enable)
    if not is_enabled:
        gc.disable()
    with pytest.raises(ImportError), importing():
        raise ImportError
    assert gc.isenabled() == is_enabled


@pytest.mark.parametrize("has_frozen", [True, False])
def test_an_import_leaves_frozen_only_what_the_caller_froze(request, monkeypatch, has_frozen):
    request.addfinalizer(gc.unfreeze)
    gc.unfreeze()
    if has_frozen:
        gc.freeze()
    with importing():
        monkeypatch.setitem(sys.modules, "a_new_module", sys)
    assert bool(gc.get_freeze_count()) == has_frozen
