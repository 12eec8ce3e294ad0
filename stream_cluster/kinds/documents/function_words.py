"""Function words by language. They are never keywords of a text that is recognized as that language.

A topic may favor one tense or person, so that its function words look topical to any statistic.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.core.points import find_sorted_indices
from stream_cluster.kinds.documents.sparse import CsrMatrix
from stream_cluster.kinds.documents.tokenizer import tokenize_texts

MIN_LANGUAGE_FRACTION = 0.06
MIN_LANGUAGE_TERMS = 6
"""A language is present if this many of its function words occur, with that fraction of all frequency."""

FUNCTION_WORDS = {
    "arabic": """
        في من على إلى الى عن مع هذا هذه ذلك تلك التي الذي الذين أن ان إن كان كانت يكون قد لا لم لن ما هو هي
        هم نحن أنا كل بعد قبل بين حتى أو او ثم كما لكن عند منذ حيث خلال وفي ومن وقد قال وقال أنه
    """,
    "czech": """
        aby ale ani až bez by byl byla byli bylo být co do jak jako je jeho jejich její jen ještě jsem jsme
        jsou již kde když která které který mezi má na nebo není od pak po podle pro proto před při se si
        tak také tento to už ve za ze že
    """,
    "danish": """
        af alle at blev bliver da de dem den denne der deres det dette du efter eller en end er et for fra
        ham han hans har havde have hun hvad hvis hvor ikke jeg kan kunne man med meget men mod nu når og
        også om op over på sig sin skal som så til ud under var ved vi vil ville være været
    """,
    "dutch": """
        aan al als bij dan dat de deze die dit door dus een en er geen had hadden hebben heeft het hij hun
        ik in is je kan kunnen maar meer met moet na naar niet nog nu of om omdat onder ons ook op over te
        tegen toen tot uit van veel voor waren was wat we wel werd werden wij worden wordt zal ze zich zij
        zijn zo zou
    """,
    "finnish": """
        ei eivät ennen että he hän hänen ja jo joka jos jotka kaikki kanssa koska kuin kun me mikä minä mitä
        mukaan mutta myös ne niin nyt ole olen oli olivat olla ollut on ovat se sekä sen siitä sitä tai tämä
        tämän vaan vain vielä voi
    """,
    "french": """
        ai ainsi alors après au aussi autre autres aux avaient avait avant avec avez avoir avons bien car ce
        cela celle celui ces cet cette ceux chez comme contre dans de depuis des donc dont du elle elles en
        encore entre est et eu eux faire fait fut il ils je la le les leur leurs lors lui ma mais me mes moi
        moins mon même ne ni nos notre nous on ont ou où par pas peu peut plus pour qu quand que quel quelle
        qui sa sans se selon sera serait ses si soit sommes son sont sous suis sur te toi tous tout toute
        toutes très tu un une vers vos votre vous ça étaient étais était été être
    """,
    "german": """
        ab aber alle als also am an auch auf aus bei beim bereits bin bis da dabei damit dann das dass daß
        dem den denn der des die dies diese diesem diesen dieser dieses doch dort du durch ein eine einem
        einen einer eines er es etwa für gegen gibt habe haben hat hatte hatten hier ich ihm ihn ihr ihre
        ihren ihrer im immer in ins ist jetzt kann kein keine können man mehr mein meine mich mir mit muss
        nach nicht noch nun nur ob oder ohne schon sehr sei seien sein seine seinem seinen seiner seit sich
        sie sind so soll sollen sowie um und uns unter vom von vor war waren was weil wenn wer werde werden
        wie wieder will wir wird wo worden wurde wurden würde zu zum zur zwischen über
    """,
    "hindi": """
        अपने इस इसके उन उनके उस एक और कर करने कहा का कि किया की के को गई गया जो तक तो था थी थे नहीं ने पर
        बाद भी में यह रहा रही रहे लिए लेकिन वह वे साथ से ही हुआ हुए है हैं हो
    """,
    "indonesian": """
        ada adalah agar akan anda antara atas atau bagi bahwa belum bisa dalam dan dapat dari dengan di dia
        hanya harus hingga ia ini itu jika juga kami karena ke kepada kita lagi lebih masih mereka namun
        oleh pada para saat saja saya sebagai sedang setelah sudah tak telah tersebut tetapi tidak untuk
        yang
    """,
    "italian": """
        abbiamo ad agli ai al alla alle anche ancora aveva avevano che chi ci come con contro cui da dai dal
        dalla degli dei del dell della delle di dopo dove ed era erano essere fra fu gli ha hanno ho il in
        io la le lei lo loro lui ma mi molto ne negli nei nel nell nella nelle noi non per perché più poi
        quale quando quella quello questa queste questi questo se senza si sia siamo sono stata stati stato
        su sua sui sul sulla suo tra tutti tutto un una uno voi
    """,
    "norwegian": """
        alle at av bare ble blir da de dem den denne der det dette du eller en enn er et etter for fra hadde
        han hans har hun hva hvor ikke jeg kan kunne man med men mot noe nå når og også om opp over på seg
        sin skal som så til ut var ved vi vil være vært
    """,
    "polish": """
        aby ale bardzo bez bo by być był była było były będzie co czy dla do gdy go ich jak jako jednak jego
        jej jest jeszcze już która które który ma mi może na nad nie od oraz po pod przed przez przy się są
        ta tak także te tego tej ten też to tylko tym we za ze że
    """,
    "portuguese": """
        ainda ao aos após as até com como da das de depois do dos ela elas ele eles em entre era eram essa
        esse esta estava este está estão eu foi foram havia há isso isto já lhe mais mas me mesmo meu minha
        muito na nas nem no nos nossa nosso não nós os ou para pela pelo por porque quando que quem se sem
        ser será seu seus sobre somos sua suas são só também tem ter tinha têm um uma você
    """,
    "romanian": """
        acest această ai al ale am ar are au avea care ce cea cel cu că când dacă dar de despre din după ea
        ei el era este eu fi fost iar la le lor lui mai noi nu pe pentru prin sau se sunt să un unei unui va
        vor în între și şi
    """,
    "spanish": """
        al algo ante antes aunque como con contra cual cuando de del desde donde durante el ella ellas ellos
        en entre era eran es esa ese eso esta estaba estaban estamos estas este esto estos está están fue
        fueron ha haber había habían han hasta hay he hemos la las le les lo los me mi muy más ni no nos
        nosotros nuestra nuestro otra otro otros para pero por porque puede que quien qué se según ser será
        si sido sin sobre somos son su sus sí también te tenía tiene tienen todo todos tras tu un una unas
        uno unos ya yo él
    """,
    "swahili": """
        aidha alikuwa alisema ambao ambaye ambayo amesema ana anasema au baada baadhi bado bila cha hadi
        hapa hapo hata hayo hii hiki hili hilo hivi hivyo hiyo hizo huku huo huu huyo ikiwa ili ilikuwa ina
        juu kabla kama kati katika kila kuhusu kuna kutoka kuwa kwa kwamba kwenye la lakini mimi na ndani
        ndio ndiyo ni pamoja pia sana sasa si sisi tangu tu vya wa wakati wake walikuwa wao wengi wote ya
        yake yao yeye za zaidi zake
    """,
    "swedish": """
        alla att av bara blev blir de dem den denna det detta där då efter eller en ett från för hade han
        hans har hon hur här inte jag kan kommer man med men mot mycket nu när och också om på sig sin ska
        skulle som så till under upp ut vad var vara varit vi vid än är över
    """,
    "turkish": """
        ama ancak bazı ben bile bir biz bu bunu da daha de dedi değil diye en gibi göre hem her ile ise için
        kadar ki mi mı ne olan olarak oldu olduğu olduğunu onun sen sonra tarafından var ve veya ya yok çok
        çünkü önce üzere şu
    """,
    "ukrainian": """
        або але без би був буде була були було вже ви вона вони все від він для до же за зі його коли лише
        ми на не по при про після під та так також те тому це цей цього через чи ще що щоб як яка який які
        якщо із їх її
    """,
}


@cache
def _hash_function_words() -> CsrMatrix:
    return tokenize_texts(pa.array(FUNCTION_WORDS.values())).term_frequencies


def detect_languages(terms: Ints, frequencies: Floats) -> frozenset[str]:
    """Return the languages of a text that has `frequencies` of the sorted `terms`."""
    rows = _hash_function_words()
    matches = np.append(frequencies, 0)[find_sorted_indices(terms, rows.terms.astype(np.int64))]
    is_present = (rows.sum_per_row(matches) >= MIN_LANGUAGE_FRACTION * frequencies.sum()) & (
        rows.sum_per_row(np.sign(matches)) >= MIN_LANGUAGE_TERMS
    )
    return frozenset(language for language, flag in zip(FUNCTION_WORDS, is_present, strict=True) if flag)


@cache
def get_function_words(language: str) -> frozenset[str]:
    return frozenset(FUNCTION_WORDS[language].split())
