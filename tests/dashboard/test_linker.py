import re
from pathlib import Path

import pytest

import kernelwatch_dashboard
from kernelwatch_dashboard.linker import LinkError, link

SCRIPTS = Path(kernelwatch_dashboard.__file__).parent / "scripts"


def linked(folder, **modules):
    for name, source in modules.items():
        (folder / f"{name}.js").write_text(f"{source}\n", encoding="utf-8")
    return link(folder / "app.js")


@pytest.mark.parametrize(
    ("app", "other", "cause"),
    [
        ('import { one } from "./other.js";', "const one = 1;", "imports one, which other.js does not export"),
        ('import { one } from "./gone.js";', "", "imports ./gone.js, which does not exist"),
        ('import { one } from "./other.js";', 'import { two } from "./app.js";', "app.js → other.js → app.js"),
        ('import { one as two } from "./other.js";', "export const one = 1;", "imports one as two"),
        ('import * as other from "./other.js";', "", "cannot link `import * as"),
        ("export let count = 0;", "", "cannot link `export let"),
        ("export default 1;", "", "cannot link `export default"),
    ],
)
def test_what_would_not_run_as_a_module_does_is_refused(tmp_path, app, other, cause):
    with pytest.raises(LinkError, match=re.escape(cause)):
        linked(tmp_path, app=app, other=other)


def test_every_script_is_reached_from_the_entry():
    reached = re.findall(r'^\$modules\["(.*)"\] =', link(SCRIPTS / "app.js"), re.MULTILINE)
    assert sorted(reached) == sorted(path.relative_to(SCRIPTS).as_posix() for path in SCRIPTS.rglob("*.js"))


def test_a_module_runs_once_and_shares_only_what_it_exports(browser, tmp_path):
    script = linked(
        tmp_path,
        log="export const log = [];\nfunction own() {}\nlog.push('log');",
        other='import { log } from "./log.js";\nconst own = "other";\nexport function run() { log.push(own); }',
        app='import { log } from "./log.js";\nimport {\n  run,\n} from "./other.js";\n'
        "run();\ndocument.title = [...log, typeof own];",
    )
    with browser.new_page() as page:
        page.add_script_tag(content=script)
        assert page.title() == "log,other,undefined"
        assert page.evaluate("[typeof log, typeof run, typeof $modules]") == ["undefined"] * 3
