"""The English words that CoVR-R's weightings turn down, in lower case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


BASIC = _words("a an the and or but in on at to for of with by")
FILLERS = _words("um uh er ah well")
AUXILIARIES = _words(
    "am is are was were be been being have has had having do does did can could may might must "
    "shall should will would not"
)
_FUNCTION = _words(
    "about above across after against along among around as before behind below beneath beside "
    "between beyond down during from inside into near off onto out outside over through throughout "
    "toward towards under until up upon within without although because if nor since so than "
    "though unless whereas whether while yet when where why how i me my we us our you your he him "
    "his she her it its they them their himself herself itself themselves this that these those "
    "who whom whose which what there here all another any both each either every few many more "
    "most much other others same several some such no none neither never"
)
# About the medium and the act of showing, or an echo of the prompt.
SCENE = _words(
    "video videos clip clips footage film frame frames image images picture screen shot shots "
    "scene scenes sequence view viewer show shows showing shown showcase showcases depict depicts "
    "depicted depicting display displays displayed feature features featuring capture captures "
    "captured capturing portray portrays present presents reveal reveals appear appears appearing "
    "seem seems seen visible suggest suggests suggesting camera lighting background foreground "
    "backdrop setting surroundings environment atmosphere mood pace tempo tone subject subjects "
    "action actions movement color colors colour colours"
)
_EMPTY = _words(
    "also additionally again afterwards already finally first furthermore however initially "
    "instead later likewise meanwhile moreover next now overall then therefore thus almost "
    "apparently fairly generally just largely likely mainly maybe mostly only perhaps possibly "
    "probably quite rather really slightly somewhat too very anything aspect element elements "
    "everything kind part sense something sort thing things type various way"
)
STOP = BASIC | AUXILIARIES | _FUNCTION | SCENE | _EMPTY
