"""English and Russian stop words. Those of other languages are learned: see `compute_topicality`."""

ENGLISH_STOP_WORDS = """
about above after again against all almost also although always am among an and another any anyone anything
are aren around as at be because been before being below between both but by can cannot could couldn did didn
do does doesn doing don done down during each either else enough etc even ever every few for from further get
gets got had hadn has hasn have haven having he her here hers herself him himself his how however if in into
is isn it its itself just least less let like ll many may maybe me might more most much must my myself neither
never no nor not now of off often on once one only onto or other others our ours out over own per perhaps
quite rather re really said same say says shall she should shouldn since so some someone something still such
than that the their theirs them themselves then there therefore these they this those though through thus to
too toward under until up upon us ve very via was wasn we well were weren what whatever when where whether
which while who whom whose why will with within without would wouldn yes yet you your yours yourself
http https www
"""

RUSSIAN_STOP_WORDS = """
без более больше будет будут бы был была были было быть вам вас ведь весь во вот все всего всех вы где да даже
для до его ее ей ему если есть еще же за здесь из или им их как какая какие какой когда кого которая которого
которое которой которые который которых кто куда ли либо лишь между меня мне много может можно мой мы на над
надо нам нас наш не него нее ней нет ни них но ну об один однако он она они оно от очень перед по под после
потом потому почти при про сам свое своего своей свои своих свой свою себе себя со так такие также такой там
тем теперь то тогда того тоже только том тот тут ты уже хотя чего чем через что чтобы эта эти этих это этого
этой этом этот эту
"""

STOP_WORDS = (ENGLISH_STOP_WORDS + RUSSIAN_STOP_WORDS).split()
