"""Level names in several languages, and the numeric scales of levels."""

import numpy as np

LEVEL_NAMES = (None, "trace", "debug", "info", "warning", "error", "critical")
TRACE, DEBUG, INFO, WARNING, ERROR, CRITICAL = range(1, 7)

_ENGLISH_NAMES = (
    "trace trc trce verbose vrb finest finer silly v t",
    "debug dbg dbug debu fine d",
    "info inf information informational notice noti note log i",
    "warning warn wrn w",
    "error err severe fail erro eror e",
    "critical crit fatal ftl fata panic alert emerg emergency f",
)
_TRANSLATED_NAMES = (
    "feiner трассировка 跟踪 最詳細",
    "fein détaillé depuración depuração отладка 调试 除錯 詳細 デバッグ 디버그",
    "informationen hinweis infos información informação informações informazioni informatie informacja bilgi"
    " информация инфо сведения сообщение 信息 資訊 情報 정보",
    "warnung avertissement attention advertencia advertência aviso avvertenza avviso attenzione waarschuwing"
    " varning advarsel varoitus ostrzeżenie uwaga varování uyarı uyari предупреждение внимание 警告 경고",
    "fehler schwerwiegend erreur grave errore fout allvarlig fejl virhe błąd chyba hata ошибка"
    " 错误 錯誤 严重 嚴重 重大 エラー 오류 심각",
    "kritisch critique crítico critico krytyczny критично важно паника 致命 致命的 치명적",
)
TRANSLATED_LEVELS = {
    name: level for level, names in enumerate(_TRANSLATED_NAMES, 1) for name in names.split()
}
LEVEL_BY_NAME = TRANSLATED_LEVELS | {
    name: level for level, names in enumerate(_ENGLISH_NAMES, 1) for name in names.split()
}
LEVEL_BY_SYMBOL = {".": DEBUG, "-": DEBUG, "*": INFO, "#": WARNING}
"""The levels of Redis."""

(
    NO_CODE,
    LETTER_CODE,
    SEVERITY_CODE,
    PRIORITY_CODE,
    STATUS_CODE,
    EVENT_CODE,
    ASCENDING_CODE,
    PYTHON_CODE,
    OTEL_CODE,
    CEF_CODE,
) = range(10)
"""The kinds of numeric code: glog's E0517, a numeric level, syslog's <34>, an HTTP status, an event id, and
the scales of Nextcloud, Python, OpenTelemetry and CEF."""
CODE_TABLE_SIZE = 1000


def _build_code_table() -> np.ndarray:
    numbers = np.arange(CODE_TABLE_SIZE)
    syslog_levels = np.array([CRITICAL, CRITICAL, CRITICAL, ERROR, WARNING, INFO, INFO, DEBUG])
    table = np.zeros((CEF_CODE + 1, CODE_TABLE_SIZE), np.int64)
    for letter in "VTDIWEF":
        table[LETTER_CODE, ord(letter)] = LEVEL_BY_NAME[letter.lower()]
    # Syslog uses 0 to 7, Bunyan and Pino tens, Monolog hundreds.
    table[SEVERITY_CODE] = np.where(numbers < 100, numbers // 10, numbers // 100 + 1).clip(TRACE, CRITICAL)
    table[SEVERITY_CODE, :8] = syslog_levels
    table[PRIORITY_CODE] = syslog_levels[numbers % 8]
    table[STATUS_CODE, 500:600] = ERROR
    table[ASCENDING_CODE, :5] = numbers[:5] + DEBUG
    table[PYTHON_CODE, 1:] = (numbers[1:] // 10 + 1).clip(TRACE, CRITICAL)
    table[OTEL_CODE, 1:25] = numbers[:24] // 4 + TRACE
    table[CEF_CODE, :11] = [INFO] * 4 + [WARNING] * 3 + [ERROR] * 2 + [CRITICAL] * 2
    return table


LEVEL_BY_CODE = _build_code_table()
"""Indexed by the kind of code and its value, or for a letter its byte."""
