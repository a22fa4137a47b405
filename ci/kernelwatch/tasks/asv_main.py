"""asv, with some of its settings replaced: `python -m kernelwatch.tasks.asv_main SETTINGS_AS_JSON run ...`.

A second configuration would have to lie in the user's checkout, as asv takes every path from that file's folder.
"""

import json
import sys

from kernelwatch.asv_internals import Config, main
from kernelwatch.gate.logins import hide_logins

if __name__ == "__main__":
    replaced, stock = json.loads(sys.argv.pop(1)), Config.from_json
    Config.from_json = staticmethod(lambda settings: stock(settings | replaced))
    hide_logins()
    main()
