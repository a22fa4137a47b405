import pytest

from kernelwatch import KernelwatchError
from kernelwatch.settings import Settings, parse_settings


def test_the_last_override_that_matches_wins():
    text = """
        [tool.kernelwatch]
        slowdown = 0.05
        [tool.kernelwatch.benchmarks]
        'host' = { slowdown = "10%", higher_is_better = true }
        'host_call' = { slowdown = "150%" }
    """
    settings = parse_settings(text, "here")
    assert settings.of("a.track_kernel") == {"slowdown": 0.05}
    assert settings.of("a.track_host_call") == {"slowdown": 1.5, "higher_is_better": True}
    assert parse_settings("[project]", "here") == Settings()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("slowdown = 3", "not as 3"),
        ("slowdown = '0%'", "not as '0%'"),
        ("budget = -1", ">= 0.*budget"),
        ("budget = nan", ">= 0.*budget"),
        ("budget = true", "got `bool`.*budget"),
        ("private_caches = 'A'", "Expected `array`.*private_caches"),
        ("private_caches = ['A=1']", "matching.*private_caches"),
        ("controls = [1]", "Expected `str`.*controls"),
        ("paths = { 'docs/**' = 'a' }", "Expected `array`.*paths"),
        ("paths = { 'src/*' = ['*.py'] }", "regular expressions, unlike '\\*.py'"),
        ("paths = { 'src/*' = ['(?i)a'] }", "regular expressions"),
        ("paths = { '/docs' = [] }", "globs inside the project"),
        ("paths = { '!docs' = [] }", "globs inside the project"),
        ("paths = { '' = [] }", "globs inside the project"),
        ("benchmarks = { '(' = {} }", "not a regular expression"),
        ("benchmarks = { a = '5%' }", "expected a table"),
        ("benchmarks = { a = { higher_is_better = 1 } }", "Expected `bool`.*higher_is_better"),
    ],
)
def test_a_bad_setting_is_named(line, cause):
    with pytest.raises(KernelwatchError, match=f"in here: .*{cause}"):
        parse_settings(f"[tool.kernelwatch]\n{line}", "here")
