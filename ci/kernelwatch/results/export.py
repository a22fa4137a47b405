"""A table as a CSV or Parquet file."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.atomic import replacing

VERSION = 1
# Text that a spreadsheet would run. A plain signed number, as a parameter may be, is harmless.
_FORMULA = r"^(?![-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?\Z)(?=[\t\r\n]|\s*[-+=@])"


def export_table(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise KernelwatchError(f"cannot tell the format of {path}: its name must end in .csv or .parquet")
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    with replacing(path) as draft:
        if suffix == ".csv":
            # With CRLF line ends, the writer also quotes text that holds a lone CR.
            _defused(table).to_csv(draft, index=False, date_format="%Y-%m-%dT%H:%M:%SZ", lineterminator="\r\n")
        else:
            arrow = pa.Table.from_pandas(table, preserve_index=False)
            pq.write_table(arrow.replace_schema_metadata({"kernelwatch": f'{{"version": {VERSION}}}'}), draft)


def _defused(table: pd.DataFrame) -> pd.DataFrame:
    text = [name for name in table if pd.api.types.is_string_dtype(table[name])]
    return table.assign(
        **{str(name): table[name].astype(object).str.replace(_FORMULA, "'", regex=True) for name in text}
    )
