"""Text forms of numbers, booleans, months and table labels. The patterns are valid in Python and RE2."""


def expand_letter_cases(*words: str) -> list[str]:
    """Return each lowercase word in lower, upper and title case."""
    return [variant for word in words for variant in (word, word.upper(), word.title())]


TRUE_VALUES = expand_letter_cases("true", "wahr", "vrai", "verdadero", "истина")
FALSE_VALUES = expand_letter_cases("false", "falsch", "faux", "falso", "ложь")

DIGIT_GROUP_SEPARATORS = " \u00a0\u202f\u2009'’_"
CURRENCY_PATTERN = "[$€£¥₽₹]"
_OPTIONAL_SPACE = "[ \u00a0\u202f]?"
_GROUPED_DIGITS = (
    r"[1-9]\d{0,2}(?:(?:,\d{2,3})*,\d{3}(?:\.\d*)?|(?:\.\d{3})+(?:,\d*)?"
    rf"|(?:[{DIGIT_GROUP_SEPARATORS}]\d{{3}})+(?:[.,]\d*)?)"
)
_DIGITS = rf"(?:{_GROUPED_DIGITS}|(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?)"
_AMOUNT = (
    rf"(?:{CURRENCY_PATTERN}{_OPTIONAL_SPACE}[-−]?)?{_DIGITS}(?:{_OPTIONAL_SPACE}(?:{CURRENCY_PATTERN}|%))?"
)
NUMBER_PATTERN = rf"(?:[-+−]?{_AMOUNT}|{_AMOUNT}-|\({_AMOUNT}\)|[-+]?(?:inf|Inf|INF|[Ii]nfinity))"
AMBIGUOUS_NUMBER_PATTERN = r"[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,234, whose separator may mark either thousands or decimals."""

MONTH_TRANSLATIONS = {
    "january": "januar janvier janv enero ene gennaio gen janeiro januari января янв",
    "february": "februar février févr febrero febbraio fevereiro fev februari февраля фев",
    "march": "märz mär mrz mars marzo março maart mrt марта мар",
    "april": "avril avr abril abr aprile апреля апр",
    "may": "mai mayo maggio mag maio mei мая",
    "june": "juni juin junio giugno giu junho июня июн",
    "july": "juli juillet juil julio luglio lug julho июля июл",
    "august": "août agosto ago augustus августа авг",
    "september": "septembre septiembre settembre set setembro сентября сен",
    "october": "oktober okt octobre octubre ottobre ott outubro out октября окт",
    "november": "novembre noviembre novembro ноября ноя",
    "december": "dezember dez décembre déc diciembre dic dicembre dezembro декабря дек",
}
"""Month names in German, French, Spanish, Italian, Portuguese, Dutch and Russian."""

TOTAL_LABEL_PATTERN = (
    r"(?i)((grand )?total[se]?|sum(me|a|ma)?|gesamt(summe|ergebnis)?|totaal|итого|всего|合[計计])"
    r" ?(\(.*\))?:?"
)
STATISTIC_LABEL_PATTERN = r"(?i)(average|avg|mean|median|min(imum)?|max(imum)?|count|n|std|st ?dev|sd)\.?:?"
"""The label of a summary row below the totals row."""
UNIT_PATTERN = (
    r"[\[(].*[\])]|[^\w]{0,3}|°[CF]|([kcmµ]?[gmlsVAW]|kWh|Hz|Pa|h|min|pcs|USD|EUR|GBP)[²³23]?(/\w{1,3})?"
)
"""A cell of a units row below the header."""
