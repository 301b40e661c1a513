import gc
from functools import partial

import pytest

from pytest_vf.garbage import WHILE_PLAYING, fewer_collections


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
