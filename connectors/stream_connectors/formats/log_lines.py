"""Patterns that classify one line of a log: its envelope, and its role in a multiline record.

All patterns are valid in both Python and RE2.
"""

from typing import NamedTuple

ANSI_CODES = r"(?:\x1b\[[0-9;]*[A-Za-z])*"
TIME_OF_DAY = r"\d\d?:\d\d?:\d\d?"
_ISO_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)"
_DATE = r"(?:\d{4}[-/.]\d\d[-/.]\d\d|\d\d/\d\d/\d\d|1\d{9})\b"
TIMESTAMP = rf"(?:.{{0,100}}?{TIME_OF_DAY}|(?:\S+ ){{0,4}}\W?{_DATE}|\d{{6}}|\[ *\d+\.\d+\])"
LEVEL = (
    r"(?:\W?(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|FATAL|CRITICAL|PANIC)"
    rf"|(?:trce|dbug|info|warn|fail|crit){ANSI_CODES}: )"
)


class Envelope(NamedTuple):
    """A prefix that a runtime or a collector adds to every line, including the lines of a stack trace."""

    prefix: str
    writer: str = ""
    """Searched in the whole line. Its group `key` identifies the process or stream that wrote the line."""
    evidence: str = ""
    """Text that the line must also contain, if `prefix` alone is ambiguous."""


_SYSLOG_START = r"(?:\d+ )?(?:<\d+>)?"
_SYSLOG_TIME = rf"(?:[^\s\d]{{3,9}} +\d\d? {TIME_OF_DAY}(?:\.\d+)?|{_ISO_TIME})"
_SYSLOG_TAG = r"[^\sA-Z\[][^\s\[]* [^\s:\[]+(?:\[[\w.]+\])?:|[^\s\[]+ [^\s:\[]+\[\d+\]:|[^\s:\[]+\[[\w.]+\]:"
_CONTAINER = rf"{ANSI_CODES}[\w.-]+ +{ANSI_CODES}\|"

ENVELOPES = {
    "cri": Envelope(rf"{_ISO_TIME} std(?:out|err) [FP] ?", r" std(?P<key>out|err) "),
    "docker": Envelope(r'\{"log": ?"', r'"stream": ?"(?P<key>\w+)"'),
    "journal": Envelope(r'\{.*?"MESSAGE" ?: ?"', r'"_PID" ?: ?"(?P<key>\d+)"', r'"__REALTIME_TIMESTAMP"'),
    "shipper": Envelope(
        r'\{.*?"(?:log|message)": ?"',
        r'"(?:container_id|docker_id|pod_name|container_name)": ?"(?P<key>[^"]*)"',
        r'"stream": ?"std|"source": ?"std|"kubernetes": ?\{',
    ),
    "rfc5424": Envelope(
        r"(?:\d+ )?<\d+>1 \S+ \S+ \S+ \S+ \S+ (?:-|(?:\[[^\]]*\])+) ?", r">1 \S+ (?P<key>\S+ \S+ \S+)"
    ),
    "syslog": Envelope(
        rf"{_SYSLOG_START}{_SYSLOG_TIME} (?:{_SYSLOG_TAG}) ?", rf"{TIME_OF_DAY}\S* (?P<key>[^:]*):"
    ),
    "compose": Envelope(rf"{_CONTAINER}{ANSI_CODES} ?", r"(?P<key>[\w.-]+) +\S*\|"),
    "kubectl": Envelope(r"\[pod/[^\]\s]+\] ?", r"\[pod/(?P<key>[^\]]+)"),
    "actions": Envelope(rf"[^\t]+\t[^\t]+\t\W{{0,3}}{_ISO_TIME} ?", r"^(?P<key>[^\t]+)\t"),
    "gitlab": Envelope(rf"{_ISO_TIME} [0-9a-f]{{2}}[OE][ +]", r"Z (?P<key>[0-9a-f]{2}[OE])"),
    "logcat": Envelope(
        rf"\d\d-\d\d {TIME_OF_DAY}\.\d+ +\d+ +\d+ [VDIWEF] [^:]*: ?", r"\.\d+ +(?P<key>\d+ +\d+ [^:]*):"
    ),
    "oslo": Envelope(
        rf"[\d-]{{10}} {TIME_OF_DAY}\.\d+ \d+ [A-Z]+ [a-z_][\w.]* ?", r"\.\d+ (?P<key>\d+ [A-Z]+ \S+)"
    ),
    "timestamp": Envelope(rf"(?:{_ISO_TIME}|\[{_ISO_TIME}\]|\[{TIME_OF_DAY}\]) ?"),
}
"""By the name that positions store, with the more specific first."""

_LINE_END = r'(?:\s*$|(?:\\r)?\\n"|"[,}])'
"""The end of a line, which may be the end of a JSON string."""
INDENT = r"(?:[ \t]|\\t|#011)"
WIDE_INDENT = r"(?:  |\t|\\t|#011)"
BLANK = r'(?:\s*$|\s*(?:\\r)?\\n"|"[,}])'
INDENTED_RECORD_START = (
    rf"[ \t]+(?:\[?{TIME_OF_DAY}|\[?\d{{4}}-\d\d-\d\d.{TIME_OF_DAY}|{ANSI_CODES}{LEVEL}{ANSI_CODES} )"
)
STRUCTURED_RECORD = r'(?:[CL]E{1,2}F:\d|\{ *\\?"|[\w.@]+=\S.* [\w.]+=)'
TIMESTAMPED_LINE = rf"(?:{TIMESTAMP}|{STRUCTURED_RECORD})"
RECORD_START = rf"(?:{TIMESTAMPED_LINE}|{LEVEL}|{_CONTAINER} )"

STACK_FRAME = (
    rf"(?:{INDENT}*(?:\"?Caused by\b|Suppressed: |\.\.\. \d+ |--- End of |---> |File \\?\""
    r"|\"?at [\w.$<>/`\[\],+|-]+ ?\(|from \S+:\d+:in )"
    rf"|{INDENT}+at \S|During handling of the above|The above exception was"
    r"|[Ss]tack ?(?:back)?trace:|\[stacktrace\]|\[previous exception\]|#\d+ +\S|goroutine \d+ \["
    r"|created by \S+\.|\[signal SIG|note: run with `RUST_|Node\.js v\d"
    rf"|[\w./*()\[\]-]+\.[\w.]+\([^ ]*(?:, [^ ]+)*\){_LINE_END}"
    rf"|[\]}})\"]+[,;]?{_LINE_END})"
)
"""A line that can only continue a record."""
MARKUP = rf"<[/?]?[A-Za-z].*>{_LINE_END}"
CHAINED_TRACEBACK = r"(?:During handling of the above|The above exception was)"
TRACEBACK = r"(?:Traceback \(most recent| *\+ Exception Group Traceback)"
EXCEPTION = rf"(?:[\w.$]*(?:Error|Exception|Throwable|Interrupt)(?: \[\w+\]| \(\w+\))?(?::|{_LINE_END}))"
"""The first line of a Java trace, or the last of a Python one."""
CRASH = (
    r"(?:Exception in thread |Unhandled exception[.:]|Unhandled Exception:|panic: |fatal error: "
    r"|Fatal Python error: |(?:PHP )?Fatal error: |thread '[^']*' (?:\(\d+\) )?(?:panicked|has overflowed)"
    r"|terminate called |\*\*\* .* \*\*\*: terminated|==\d+== ?ERROR: |FATAL EXCEPTION: "
    r"|# A fatal error has been detected|\S+\.rb:\d+:in .*\([\w:]+\)"
    r"|(?:\S+: line \d+: +\d+ )?(?:Segmentation fault|Bus error|Illegal instruction|Floating point exception)"
    r"|\S+: line \d+: +\d+ (?:Killed|Aborted)"
    rf"|(?:Killed|Aborted(?: \(core dumped\))?|(?:file:|node:|/|[A-Z]:\\)\S*(?:\.[cm]?[jt]s|/\w+):\d+)"
    rf"{_LINE_END})"
)
"""The first line that a runtime or a shell prints when a process or a thread dies."""
TRACE_LINE = rf"(?:{BLANK}|{STACK_FRAME}|{MARKUP}|{TRACEBACK}|{EXCEPTION}|{CRASH})"
CONTINUATION = rf"(?:{INDENT}|{TRACE_LINE})"

DATABASE_DETAIL = r"\b(?:DETAIL|HINT|STATEMENT|CONTEXT|QUERY|LOCATION|BACKTRACE):  "
DATABASE_MESSAGE = r"\b(?:LOG|ERROR|FATAL|WARNING):  \S"
DATABASE_WRITER = r"\[(?P<key>\d+)\]"
"""PostgreSQL repeats its prefix on each detail line, and follows each label with two spaces."""

FAILURE = (
    r"(?i:err|exception|fail|fatal|warn|severe|crit|unable|could ?n|can ?not|can't|caught|abort|crash|panic)"
    rf"|\b[EWF]\d{{4}} | [EWF] |:{_LINE_END}"
)
"""Searched in a line, it shows that an exception which follows was logged with that line."""
ROUTINE_LEVEL = r"\b(?:INFO|DEBUG|TRACE)\b|\bI\d{4} |level\W+(?:info|debug)"
