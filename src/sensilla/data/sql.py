"""The SQL of `--where`, `--define` and the splits, with the traps of polars' dialect closed."""

import itertools
import re

import polars as pl

from sensilla.data import columns, store
from sensilla.data.dates import in_zone_of
from sensilla.errors import SensillaError, first_line

TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\d+\.?\d*(?:[eE][-+]?\d+)?|[^\W\d]\w*|<>|[<>!=]=|::|\S""")
COMPARISONS = {"<", "<=", ">", ">=", "=", "==", "!=", "<>"}
CLAUSES = {"and", "or", "case", "when", "then", "else", ","}
KEYWORDS = CLAUSES | {"not", "in", "is", "null", "like", "ilike", "between", "true", "false", "as", "distinct", "from"}
KEYWORDS |= {"end", "interval", "date", "time", "timestamp", "over", "partition", "by", "order"}
ACROSS_ROWS = {"avg", "sum", "min", "max", "count", "median", "first", "last", "corr", "over", "lag", "lead", "rank"}
ACROSS_ROWS |= {"stddev", "stdev", "stddev_samp", "stdev_samp", "variance", "var", "var_samp", "covar", "covar_pop"}
ACROSS_ROWS |= {"quantile_cont", "quantile_disc", "row_number", "dense_rank", "first_value", "last_value", "array_agg"}
MAX_TOKENS, MAX_DEPTH = 20_000, 32


def condition(table: pl.DataFrame, sql: str, option: str, holds: bool = False) -> pl.Series:
    """Whether each row matches. A missing value matches nothing, or `holds` the answer before it."""
    result = evaluate(table, sql, option)
    if result.dtype != pl.Boolean:
        raise SensillaError(f'{option} {sql!r} is not a condition. Write a comparison, such as "subject >= 8".')
    return (result.forward_fill() if holds else result).fill_null(False)


def evaluate(table: pl.DataFrame, sql: str, option: str) -> pl.Series:
    text = " ".join(_resolved(table, sql, option))

    def of(rows: pl.DataFrame) -> pl.Series:
        values = rows.with_columns(__result=pl.sql_expr(text))["__result"]
        return values.fill_nan(None) if values.dtype.is_float() else values

    try:
        return of(table) if _across_rows(sql) else store.column(of, table)
    except pl.exceptions.PolarsError as error:
        raise SensillaError(f"{option} {sql!r} cannot be worked out: {first_line(error)}") from error


def _across_rows(sql: str) -> list[str]:
    return [
        word for word, after in itertools.pairwise(TOKEN.findall(sql.lower())) if word in ACROSS_ROWS and after == "("
    ]


def used_columns(table: pl.DataFrame, sql: str) -> list[str]:
    return pl.sql_expr(" ".join(_resolved(table, sql, "--define"))).meta.root_names()


def named_columns(sql: str) -> list[str]:
    """With no table to look in: every word that is not SQL's own."""
    tokens = TOKEN.findall(sql)
    return [
        token.strip('"').replace('""', '"')
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)
        if _is_name(before, token, after) and token.lower() not in KEYWORDS
    ]


def _is_name(before: str, token: str, after: str) -> bool:
    return token[0] == '"' or (token.isidentifier() and after != "(" and before.lower() not in ("as", "::"))


def definition(text: str) -> tuple[str, str]:
    name, equals, sql = text.partition("=")
    if not (equals and re.fullmatch(r'[\w .-]+|"[^"]+"', name.strip()) and sql.strip()):
        raise SensillaError(f'--define {text!r} must read "NAME = SQL", such as "hot = temp > 80".')
    if across := _across_rows(sql):
        raise SensillaError(
            f"--define {text!r} uses {across[0]}, which looks at other rows: the test side would leak into training, "
            "and new data would change its meaning. Write the number itself."
        )
    return name.strip().strip('"'), sql.strip()


def _resolved(table: pl.DataFrame, sql: str, option: str) -> list[str]:
    """The tokens with column names quoted, so that `end` or `group` is a name like any other."""
    tokens = TOKEN.findall(sql)
    _check_shape(tokens, sql, option)
    resolved: list[str] = []
    open_cases, column = 0, pl.Series()
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        word = token.lower()
        name = token.strip('"').replace('""', '"')
        is_keyword = word in KEYWORDS and (
            not columns.match(name, table.columns)
            or after.startswith("'")
            or (word == "end" and open_cases > 0 and before.lower() not in CLAUSES | COMPARISONS)
            or (word == "case" and after.lower() == "when")
        )
        if is_keyword:
            open_cases += (word == "case") - (word == "end")
        elif _is_name(before, token, after):
            hint = " (text goes in single quotes)" if before in COMPARISONS else ""
            name = columns.find(name, table.columns, f"{option} {sql!r}{hint}")
            column = table[name] if before != "(" or after != ")" else pl.Series()  # not inside lower(...)
            token = '"' + name.replace('"', '""') + '"'
        elif token[0] == "'" and column.dtype == pl.Datetime and before.lower() in COMPARISONS | {"between", "and"}:
            token = _compared_as_number(resolved, column, token.strip("'"), option)
        elif token[0] == "'" and column.dtype == pl.String and before in ("=", "==", "!=", "<>", "(", ","):
            token = _checked_spelling(column, token, option)
        resolved.append(token)
    return resolved


def _checked_spelling(column: pl.Series, literal: str, option: str) -> str:
    """`state != 'Idle'` would remove nothing, and say nothing, where the data spells it `idle`."""
    text = literal[1:-1].replace("''", "'")
    if len(text) > 1 and not (column == text).any():
        values = column.unique()
        if len(alike := values.filter(values.str.to_lowercase() == text.lower())):
            raise SensillaError(f"{option}: {column.name} has no value {text!r}. Did you mean {alike[0]!r}?")
    return literal


def _compared_as_number(resolved: list[str], column: pl.Series, text: str, option: str) -> str:
    """Rewrites `time > '2020-01-02'` to compare microseconds, which holds in any time zone."""
    quoted = '"' + column.name.replace('"', '""') + '"'
    place = max(index for index, token in enumerate(resolved) if quoted in token)
    resolved[place] = f"CAST({quoted} AS BIGINT)"
    return str(in_zone_of(column, pl.Series(option, [text]), None).cast(pl.Int64)[0])


def _check_shape(tokens: list[str], sql: str, option: str) -> None:
    if len(tokens) > MAX_TOKENS:
        raise SensillaError(f"{option} has more than {MAX_TOKENS:,} terms. Put long lists in a --labels file.")
    compared = [False]  # for each open bracket: has this clause had its comparison?
    for token in tokens:
        if token == "(":
            compared.append(False)
        elif token == ")" and len(compared) > 1:
            compared.pop()
        elif token.lower() in CLAUSES:
            compared[-1] = False
        elif token in COMPARISONS:
            if compared[-1]:
                raise SensillaError(f'{option} {sql!r} chains comparisons. Write "a < x and x < b".')
            compared[-1] = True
        if len(compared) > MAX_DEPTH:
            raise SensillaError(f"{option} nests brackets more than {MAX_DEPTH} deep.")
