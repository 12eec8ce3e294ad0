"""Word lists, and the classification of tokens as constant text or likely values."""

import re
from enum import IntEnum
from functools import lru_cache


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OUTCOME_WORDS = _split_words("""
    ok okay success successful successfully succeeded succeeds fail fails failed failing failure failures
    error errors warning critical fatal normal not no never cannot can't couldn't didn't won't unable
    without on off up down in out open opened opening close closed closing start started starting stop
    stopped stopping begin began end ended finished done complete completed incomplete aborted cancelled
    canceled accept accepted reject rejected refused deny denied allow allowed granted revoked blocked
    unblocked permitted forbidden approved declined enable enabled enabling disable disabled disabling
    connect connected disconnect disconnected online offline valid invalid healthy unhealthy available
    unavailable reachable unreachable active inactive hit miss found missing lost restored pass passed add
    added remove removed created deleted lock locked unlock unlocked acquire acquired release released login
    logout logon logoff mounted unmounted attached detached paused resumed suspended commit committed
    rollback sent received timeout expired authorized unauthorized good bad high low before after increased
    decreased joined left alive dead correct incorrect wrong shutdown startup enter exit over inbound
    outbound bounced corrupt corrupted exceeded stalled stuck hung died interrupted degraded
""")
"""Lines that differ in one of these words never share a template."""

_TRANSLATED_OUTCOME_WORDS = _split_words("""
    nicht kein keine erfolgreich erfolglos fehlgeschlagen fehlerhaft abgebrochen abgelehnt verweigert
    gestartet gestoppt beendet abgeschlossen geöffnet geschlossen verbunden getrennt aktiviert deaktiviert
    pas échec échoué échouée réussi réussie succès annulé annulée refusé refusée accepté acceptée démarré
    arrêté terminé terminée interrompu interrompue éxito exitoso exitosa fallido fallida falló fallo
    completado completada cancelado cancelada rechazado rechazada aceptado aceptada iniciado detenido não
    sucesso falhou falha concluído concluída recusado riuscito riuscita fallito fallita annullato annullata
    completato completata niet geslaagd mislukt geannuleerd voltooid nie pomyślnie nieudane przerwane
    başarılı başarısız не успешно успешен неудачно ошибка ошибкой сбой отменено отменена прервано прервана
    завершено завершена запущен остановлен отклонен принят 성공 실패 취소 완료
""")
UNSPACED_OUTCOME_WORDS = _split_words("""
    成功 失败 失敗 错误 錯誤 异常 異常 超时 超時 取消 拒绝 拒絕 拒否 通过 允许 許可 完成 完了 开始 開始
    结束 終了 启动 起動 停止 打开 关闭 断开 切断 中断 中止 上线 下线 登录 登出 创建 删除 削除 启用 禁用
    不 未 无 エラー タイムアウト キャンセル สำเร็จ ล้มเหลว ไม่
""")
UNSPACED_CHARS = "\u0e00-\u0eff\u1780-\u17ff\u2e80-\ua4cf\uf900-\ufaff"
"""The scripts that are written without spaces: Thai, Lao, Khmer, Chinese and Japanese."""
OUTCOME_WORDS = OUTCOME_WORDS.union(_TRANSLATED_OUTCOME_WORDS, UNSPACED_OUTCOME_WORDS, ("<-", "->"))

FOREIGN_FUNCTION_WORDS = _split_words("""
    der die das dem den des ein eine und ist von nach mit wurde wird le la les du et est pour avec une el los
    las del para con por uma il della di het een van voor och ja ei oli se na je jest bir ve yang dan
""")
"""Frequent words that show that a message is not in English."""

TRUNCATION_MARKER = "…"
"""The last token of the signature of a truncated message."""

NON_HEADER_OUTCOME_WORDS = _split_words(
    "ok success failure pass done up down allow deny accept reject hit miss"
).union(word for word in OUTCOME_WORDS if word.endswith("ed"))
"""Outcome words that are never a header field."""

HTTP_METHODS = _split_words("GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE PROPFIND")

FUNCTION_WORDS = _split_words("""
    a an the of to for from by with at as into onto via and or but if then than that this these those is are
    was were be been being has have had do does did will would can could should must may it its all any some
    each when while because since until during about per so too very only still already again now there here
    which what who we you your my our
""")

VALUE_PREFIXES = _split_words("""
    user username account login owner customer member client host hostname server node peer name named
    called for from by as to table database db schema index collection queue topic channel bucket namespace
    package module plugin service unit container pod image app application process program job task worker
    group role tenant project repository branch file directory folder key id domain region zone device
    interface volume city cluster keyspace stream pool route realm site store update into join
""")
"""Words that often precede a value."""

SUBJECT_KEYS = _split_words("action event op operation state status result outcome method")
"""Keys whose value in `key=value` identifies the event, and so stays in the signature."""

UNITS = _split_words("""
    b kb mb gb tb kib mib gib tib byte bytes ns us µs ms s sec secs second seconds min mins minute minutes h
    hour hours day days utc gmt cet cest pst pdt est edt
""")

LITERALS = _split_words("true false null nil True False TRUE FALSE NULL None undefined")

CALENDAR_WORDS = _split_words("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun")

COMMON_WORDS = VALUE_PREFIXES | _split_words("""
    abort access ack action activity adapter address agent alarm alert allocate answer append apply archive
    argument array assign attach attempt attribute audio audit auth average background balance bandwidth
    base batch battery binary bind bit block body boot bridge broadcast broker buffer build bundle bus busy
    button cache call callback cancel capacity card cart case certificate chain change charge check
    checkpoint checksum child chunk cipher class clean cleanup clear click clock clone cluster code column
    command compact compile component compress compute config configure confirm console consumer content
    context control controller convert cookie copy core count counter cpu crash create credential critical
    current cursor cycle daemon data deadline deadlock debug decode decrypt default delay delete deliver
    dependency depth destroy detail detect dirty discard disk dispatch display document download drain
    driver drop dump duplicate early edit element email empty encode encrypt endpoint engine entry event
    evict exception execute expand expire export external extract fast fault feature fetch field filter
    final finish firewall firmware first fix flag floating flow flush focus follower force foreground fork
    form format forward frame free full function garbage gateway generate get global handle handler
    handshake hard hardware hash header health heap heartbeat height hide history hold hook idle ignore
    illegal import info init initial initialize inode input insert install instance integer internal
    interrupt interval invoice invoke item join journal keep kernel kill label large last late latency
    launch layer layout leader lease leave length level library license light limit line link list listen
    listener load local log long lookup loop machine main major make manager manifest manual map mark mask
    master match max maximum media memory merge message metadata method metric migrate minimum minor mode
    model modify mount move native network new next notice notify number object offset old option order
    origin output overflow packet page panel parameter parent parity parse part partial partition password
    patch path pause payload pending permission phase phone ping pipe pipeline plan platform point policy
    poll pool port post power prefix prepare primary print priority private probe producer product profile
    progress prompt property protocol provider proxy prune public publish publickey pull purge push put
    query quota range rank rate raw reach read reader ready reason reboot rebuild receive receiver record
    recover recovery redirect reduce refresh refund register registry reload remote rename render renew
    repair replace replay replica reply report request require reserve reset resize resolve resource
    response restart restore result resume retry return review ring rotate round route router row rule run
    runtime safe sample save scale scan schedule scheduler scope screen script search secondary secret
    section sector secure segment select send sender sensor sequence session set setup shard share shell
    short show sign signal signature size skip slave sleep slot slow small snapshot socket soft software
    sort source space spawn speed split stack stage stale standard standby state static stats status step
    storage store stream string submit subscribe subscriber summary suspend swap switch symbol sync syntax
    system tag take target template temporary terminate text thread threshold throttle ticket time timer
    token total touch trace track traffic transfer trap tree trigger trust try tunnel type undo uninstall
    unknown unload unpack unregister update upgrade upload upstream usage use validate value variable verify
    version video view virtual wait wake watch watchdog width window wire work write writer got made took
    ran broken written read shown thrown built held kept gone taken given
""")


class TokenClass(IntEnum):
    """Token classes, in ascending likelihood of being constant text rather than a value."""

    UNIT = 0
    NAME = 1
    IDENTIFIER = 2
    ROUTE = 3
    COMMON = 4
    INFLECTED = 5
    FUNCTION_WORD = 6
    OUTCOME = 7


_IDENTIFIER_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z']+")
_DERIVED_WORD = re.compile(
    r".{3,}(?:[ts]ion|ment|ness|[ae]nc[ey]|ity|ive|[ai]ble|ous|ical|ize|ally|[^aeiou]ly|ure)s?"
)


@lru_cache(1 << 16)
def classify_token(word: str) -> TokenClass:
    """Return the class of `word`, from the word lists, its suffix and its letter case."""
    lowercase_word = word.lower()
    if word in LITERALS or lowercase_word in UNITS:
        return TokenClass.UNIT
    if lowercase_word in OUTCOME_WORDS or word in HTTP_METHODS or word.isdigit() or word == TRUNCATION_MARKER:
        return TokenClass.OUTCOME
    if (lowercase_word in FUNCTION_WORDS and word != "A") or word[-1] == "=":  # "A" is usually a label
        return TokenClass.FUNCTION_WORD
    if word[0] == "/":
        return TokenClass.ROUTE
    if word.isalpha() and (word == lowercase_word or word.istitle() or word.isupper()):
        if lowercase_word in COMMON_WORDS:
            return TokenClass.COMMON
        if lowercase_word.endswith("ed") and not COMMON_WORDS.isdisjoint(
            (lowercase_word[:-1], lowercase_word[:-2], lowercase_word[:-3], lowercase_word[:-3] + "y")
        ):
            return TokenClass.OUTCOME  # a past participle: "crashed", "dropped"
        if lowercase_word.endswith(("ed", "ing")) and len(word) > 5:
            return TokenClass.INFLECTED
        if lowercase_word.removesuffix("s") in COMMON_WORDS or _DERIVED_WORD.fullmatch(lowercase_word):
            return TokenClass.COMMON
        return TokenClass.IDENTIFIER if word.isupper() and len(word) > 1 else TokenClass.NAME
    parts = [part.lower() for part in _IDENTIFIER_PARTS.findall(word)]
    if parts and (parts[-1] in OUTCOME_WORDS or (parts[-1].endswith("ed") and len(parts[-1]) > 5)):
        return TokenClass.INFLECTED
    return TokenClass.NAME if word == lowercase_word else TokenClass.IDENTIFIER
