import pytest

from pytest_vf.config.secrets import public_config
from pytest_vf.config.sources import from_assignments, read_layers
from pytest_vf.errors import ConfigError
from support.project import REPO


def resolve(flags, environ, file, pyproject):
    return read_layers(flags, environ, file, [pyproject] if pyproject else []).resolve()


@pytest.mark.parametrize("path", sorted(REPO.glob("configs/*.toml")), ids=lambda path: path.name)
def test_every_example_config_parses(path):
    config = resolve({}, {}, path, None)
    assert config != resolve({}, {}, None, None)
    assert all(config.under(variant) != config for variant in config.variant)


def test_layers_merge_key_by_key(tmp_path):
    (tmp_path / "p.toml").write_text("[tool.vf]\nseed = 1\nsampling = {temperature = 1, top_p = 0.5}")
    (tmp_path / "f.toml").write_bytes(
        b"\xef\xbb\xbfbase-url = 'http://a'\r\n[sampling]\r\nmax_tokens = 7\r\n"
    )
    flags = from_assignments(["sampling.temperature=0", "sampling.extra.top_k=4", "taskset.code=007"])
    config = resolve(
        flags, {"VF_MODEL": "a, b", "VF_OTHER_TOOL": "x"}, tmp_path / "f.toml", tmp_path / "p.toml"
    )
    sampling = {"temperature": 0, "top_p": 0.5, "max_tokens": 7, "extra": {"top_k": 4}}
    assert config.sampling.model_dump(exclude_none=True) == sampling
    assert (config.model, config.seed, config.base_url, config.taskset) == (
        ["a", "b"],
        1,
        "http://a",
        {"code": "007"},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("temperature = 0", "Did you mean 'sampling.temperature'"),
        ("rolouts = 2", "Did you mean 'rollouts'"),
        ("rollouts = true", "expected a number"),
        ("model = gpt", "not valid TOML.*line 1"),
        ("prompt_template = 'x'", "must contain"),
        ("[variants.a]\nrollouts = 2", "holds for a whole run"),
    ],
)
def test_a_wrong_file(tmp_path, text, message):
    (tmp_path / "f.toml").write_text(text)
    with pytest.raises(ConfigError, match=f"f.toml.*{message}"):
        resolve({}, {}, tmp_path / "f.toml", None)


def test_a_near_miss_among_variables():
    with pytest.raises(ConfigError, match="Did you mean VF_SAMPLING__TEMPERATURE"):
        resolve({}, {"VF_SAMPLING_TEMPERATURE": "0"}, None, None)


def test_secrets_stay_out_of_the_stored_config():
    stored = public_config(
        {"base_url": "https://me:pw@host/v1?key=k", "env": {"MY_TOKEN": "t"}, "max_tokens": 3}
    )
    hidden = "[redacted]"
    assert stored == {
        "base_url": f"https://{hidden}@host/v1?{hidden}",
        "env": {"MY_TOKEN": hidden},
        "max_tokens": 3,
    }
