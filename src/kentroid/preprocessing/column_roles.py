"""Feature selection: whether each column is an input, reserved by an option, or excluded for a stated reason."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.preprocessing.key_columns import (
    find_code_columns,
    find_declared_roles,
    has_identifier_name,
    has_inexact_integers,
    has_phone_name,
    is_identifier,
    is_phone_number,
    is_serial_date,
)
from kentroid.preprocessing.missing_values import mask_missing_values
from kentroid.preprocessing.options import ColumnPatterns, PreprocessingOptions
from kentroid.preprocessing.retyping import find_lossy_number_columns, retype_as_text
from kentroid.preprocessing.sentinels import find_sentinels
from kentroid.statistics.distribution import Distribution, compute_distributions
from kentroid.statistics.value_counts import (
    MAX_CATEGORY_COUNT,
    CategoryCounts,
    count_categories,
    select_frequent_categories,
)
from kentroid.table.column_selection import select_columns, select_single_column
from kentroid.table.columns import ColumnInfo
from kentroid.table.strings import contains_contact_details, has_low_cardinality
from kentroid.table.table import Table

INPUT_ROLES = ("number", "category", "documents", "vectors")
RESERVED_ROLES = ("label", "weights", "described", "not chosen")
_PROSE_CANDIDATE_ROLES = ("mostly unique text", "too many categories", "mostly empty")

# Four words, or six characters of a script that is written without spaces.
_PROSE_PATTERN = r"\p{L}\S*\s+\S+\s+\S+\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
_PROSE_SAMPLE_SIZE = 200
_PROSE_PREFIX_LENGTH = 200
_TIME_OF_DAY_PATTERN = r"^[0-9]{1,2}(:[0-9]{2}|[:.][0-9]{2}[:.][0-9]{2})(\.[0-9]+)? ?(?i:[ap]m)?$"
_MIN_CATEGORY_COVERAGE = 0.5
_SEVEN_DIGITS_PATTERN = r"(?:[0-9][^0-9]{0,2}){7}"


@dataclass(frozen=True, slots=True, eq=False)
class ColumnRoles:
    """The role of each column of a table.

    Attributes
    ----------
    table : Table
        The table with its `missing_values` masked, and with the numeric codes that are levels retyped as text.
    roles : dict
        For each column, one of `INPUT_ROLES` or `RESERVED_ROLES`, or the reason why it is excluded.
    described_columns : list of str
        The columns that the option `describe` selects.
    categorical_columns : list of str
        The columns that are treated as categories, whatever their kind.
    missing_values : dict
        The values that mean missing, by column.
    sentinels : dict
        Those of `missing_values` that were detected in this table.
    distributions : dict
        The unweighted distributions of the numeric columns that are candidates for input or are described. They
        include those of the retyped codes that float64 represents exactly.
    """

    table: Table
    roles: dict[str, str]
    described_columns: list[str]
    categorical_columns: list[str]
    missing_values: dict[str, list[str]]
    sentinels: dict[str, list[str]]
    distributions: dict[str, Distribution]

    def get_columns(self, *roles: str) -> list[str]:
        """Return the names of the columns that have one of `roles`, in table order."""
        return [name for name, role in self.roles.items() if role in roles]


def infer_column_roles(
    table: Table, options: PreprocessingOptions, known_missing_values: Mapping[str, list[str]] | None = None
) -> ColumnRoles:
    """Mask missing values and assign each column a role.

    `known_missing_values` are those of a previous model. They apply unless `options.missing` is set.
    """
    if options.missing is None:
        missing_values = {name: list((known_missing_values or {}).get(name, [])) for name in table.column_names}
    else:
        specified_values = options.missing_values
        missing_values = {name: list(specified_values) for name in table.column_names}
    table = mask_missing_values(table, missing_values)

    requested = _select_optional(table, options.columns)
    ignored = _select_optional(table, options.ignore)
    categorical = _select_optional(table, options.categorical)
    described = _select_optional(table, options.describe)
    reserved_roles = _assign_reserved_roles(table, options, requested, ignored, described)

    label_names = [name for name, role in reserved_roles.items() if role == "label"]
    for name in find_lossy_number_columns(table, categorical + label_names):
        table = retype_as_text(table, name, missing_values[name])

    numeric_names = [
        column.name
        for column in table.columns
        if column.kind == "number" and reserved_roles.get(column.name) in (None, "described")
    ]
    distributions = compute_distributions(table, numeric_names)
    sentinels: dict[str, list[str]] = {}
    if options.missing is None and options.scale != "none":
        measurement_names = [name for name in distributions if name not in categorical]
        sentinels, potential_sentinels = find_sentinels({name: distributions[name] for name in measurement_names})
        table = mask_missing_values(table, sentinels)
        distributions |= compute_distributions(table, list(sentinels))
        for name in measurement_names:
            missing_values[name] += sentinels.get(name, []) + potential_sentinels.get(name, [])

    specified_names = {*reserved_roles, *requested, *categorical}
    candidate_names = [name for name in distributions if name not in specified_names and options.text is None]
    code_names = find_code_columns(table, {name: distributions[name] for name in candidate_names})
    for name in sorted(code_names):
        if distributions[name].distinct_count <= MAX_CATEGORY_COUNT:
            table = retype_as_text(table, name, missing_values[name])
            if has_inexact_integers(distributions[name]):
                del distributions[name]

    classifier = _ColumnClassifier(
        table=table,
        options=options,
        distributions=distributions,
        reserved_roles=reserved_roles,
        declared_roles=find_declared_roles(table, distributions),
        requested_names=set(requested),
        categorical_names=set(categorical),
        code_names=code_names,
    )
    roles = classifier.classify_columns()
    for column in table.columns:
        if column.ambiguity and roles[column.name] in (*INPUT_ROLES, "label", "described"):
            raise InputError(column.ambiguity)
    return ColumnRoles(
        table=table,
        roles=roles,
        described_columns=described,
        categorical_columns=categorical + [name for name, role in roles.items() if role == "category"],
        missing_values={name: list(dict.fromkeys(values)) for name, values in missing_values.items() if values},
        sentinels=sentinels,
        distributions=distributions,
    )


def find_prose_columns(table: Table, roles: Mapping[str, str]) -> list[str]:
    """Return the excluded text columns in which most values are sentences."""
    return [
        name
        for name, role in roles.items()
        if role in _PROSE_CANDIDATE_ROLES and table.get_column(name).kind == "text" and _is_prose(table, name)
    ]


def _select_optional(table: Table, patterns: ColumnPatterns) -> list[str]:
    return [] if patterns is None else select_columns(table, patterns)


def _assign_reserved_roles(
    table: Table, options: PreprocessingOptions, requested: list[str], ignored: list[str], described: list[str]
) -> dict[str, str]:
    """Return the roles that options fix. Later assignments take precedence."""
    if options.columns is not None and not requested:
        raise InputError(
            t"{Parameter('columns')} selects no column. Name at least one, or omit it to use every suitable column."
        )
    unrequested = set(table.column_names).difference(requested) if requested else set()
    roles = dict.fromkeys([*unrequested, *ignored], "not chosen") | dict.fromkeys(described, "described")
    for role, pattern in (("weights", options.weights), ("label", options.label)):
        if pattern is not None:
            roles[select_single_column(table, pattern, parameter_name=role)] = role
    for name, role in roles.items():
        if role != "not chosen" and table.get_column(name).kind == "vector":
            parameter = Parameter("describe" if role == "described" else role)
            raise InputError(t"Column {name!r} holds vectors, which can only be the input. Remove it from {parameter}.")
    return roles


@dataclass(frozen=True, slots=True, eq=False)
class _ColumnClassifier:
    """The rules that give each column its role."""

    table: Table
    options: PreprocessingOptions
    distributions: Mapping[str, Distribution]
    reserved_roles: Mapping[str, str]
    declared_roles: Mapping[str, str]
    requested_names: Collection[str]
    categorical_names: Collection[str]
    code_names: Collection[str]

    def classify_columns(self) -> dict[str, str]:
        candidates = [column for column in self.table.columns if column.name not in self.reserved_roles]
        if self.options.text is not None:
            candidates = []
        if self.table.is_large:
            # Fill the table's cache in one pass, rather than in one for each column.
            discrete_names = [
                column.name
                for column in candidates
                if column.kind in ("text", "boolean") or column.name in self.categorical_names
            ]
            count_categories(self.table, discrete_names)

        roles = {column.name: self._classify_column(column) for column in self.table.columns}
        if not any(role in INPUT_ROLES for role in roles.values()):
            # Fall back on the numeric columns that are mostly missing.
            for name in self.distributions:
                if roles[name] == "mostly empty":
                    roles[name] = self._classify_values(self.table.get_column(name))
        return roles

    def _classify_column(self, column: ColumnInfo) -> str:
        name = column.name
        if name in self.reserved_roles:
            return self.reserved_roles[name]
        if column.kind == "empty":
            return "empty"
        if self.options.text is not None:
            return "documents"
        if column.kind == "vector":
            return "vectors"
        if name in self.categorical_names:
            return _classify_categories(self.table, name, min_coverage=0)
        if name in self.requested_names:
            return _classify_requested_text(self.table, name) if column.kind == "text" else "number"
        if name in self.declared_roles:
            return self.declared_roles[name]
        if 2 * column.missing_count > self.table.row_count:
            return "mostly empty"
        return self._classify_values(column)

    def _classify_values(self, column: ColumnInfo) -> str:
        name = column.name
        match column.kind:
            case "text" if name in self.code_names:
                role = _classify_codes(self.table, name)
            case "text":
                role = _classify_text(self.table, name)
            case "number":
                role = _classify_numbers(name, self.distributions[name], has_codes=name in self.code_names)
            case "date":
                role = "date"
            case "boolean":
                role = "constant" if _count_column(self.table, name).distinct_count == 1 else "number"
        return "not a number" if role == "category" and self.options.scale == "none" else role


def _count_column(table: Table, name: str) -> CategoryCounts:
    return count_categories(table, [name])[name]


def _classify_numbers(name: str, distribution: Distribution, has_codes: bool) -> str:
    """Classify a numeric column. If it `has_codes`, they are too many to have been retyped as levels."""
    if distribution.distinct_count <= 1:
        return "constant"
    if is_serial_date(name, distribution):
        return "date"
    if not distribution.is_integer:
        return "number"
    if is_phone_number(name, distribution):
        return "contact details"
    return "identifier" if has_codes or is_identifier(name, distribution) else "number"


def _classify_codes(table: Table, name: str) -> str:
    if _count_column(table, name).distinct_count > MAX_CATEGORY_COUNT or _is_mostly_unique(table, name):
        return "identifier"
    return _classify_text(table, name)


def _is_mostly_unique(table: Table, name: str) -> bool:
    if table.is_large or has_low_cardinality(table.to_batch().get_column(name).values):
        distinct_count = _count_column(table, name).distinct_count
    else:
        # Exact counts would sort every distinct value, and are not needed if the column is excluded.
        distinct_count = table.read_values(name).drop_nulls().n_unique()
    non_missing_count = table.row_count - table.get_column(name).missing_count
    return distinct_count > 1 and 2 * distinct_count > non_missing_count


def _is_prose(table: Table, name: str) -> bool:
    # For a large table, the sample of distinct values saves a pass.
    texts = _count_column(table, name).names if table.is_large else table.read_values(name).drop_nulls()
    sample = texts.gather_every(1 + len(texts) // _PROSE_SAMPLE_SIZE).str.head(_PROSE_PREFIX_LENGTH)
    return 2 * sample.str.contains(_PROSE_PATTERN).sum() > len(sample)


def _classify_text(table: Table, name: str) -> str:
    if _is_mostly_unique(table, name):
        return "identifier" if has_identifier_name(name) else "mostly unique text"
    category_names = _count_column(table, name).names
    if _has_contact_details(table, name):
        return "contact details"
    if len(category_names) > 2 and has_identifier_name(name):
        return "identifier"
    if len(category_names) > 1 and category_names.str.contains(_TIME_OF_DAY_PATTERN).all():
        return "time of day"
    return _classify_categories(table, name, _MIN_CATEGORY_COVERAGE)


def _has_contact_details(table: Table, name: str) -> bool:
    """Return whether an e-mail address or a phone number would be a level of the one-hot encoding."""
    levels = _count_column(table, name).counts["level"].head(MAX_CATEGORY_COUNT)
    is_contact = contains_contact_details(levels)
    if has_phone_name(name):
        is_contact |= levels.str.contains(_SEVEN_DIGITS_PATTERN)
    if not is_contact.any():
        return False
    return is_contact.head(select_frequent_categories(_count_column(table, name).counts).height).any()


def _classify_requested_text(table: Table, name: str) -> str:
    if table.row_count > MAX_CATEGORY_COUNT and _is_mostly_unique(table, name):
        remedy = (
            t"Correct its cells, remove it from {Parameter('columns')}, "
            t"or cluster it as documents with {Parameter('text')}."
        )
        raise table.create_kind_error(name, "numbers or a few categories", remedy)
    return _classify_categories(table, name, min_coverage=0)


def _classify_categories(table: Table, name: str, min_coverage: float) -> str:
    """Accept a column whose frequent categories cover more than the fraction `min_coverage` of its values."""
    category_counts = _count_column(table, name)
    if category_counts.distinct_count == 1:
        return "constant"
    coverage = float(select_frequent_categories(category_counts.counts)["fraction"].sum())
    return "category" if coverage > min_coverage else "too many categories"
