"""Stock replies to a bare greeting or thanks. A model could only say that the documents have no answer to them."""

import re

_COURTESIES = {
    r"(hi|hello|hey)( there)?|good (morning|afternoon|evening)": "Hello! What would you like to know?",
    r"((ok|okay|great|perfect|lovely) )?(thanks|thank you|cheers)( a lot| very much| so much)?": "You're welcome.",
    r"((ok|okay|thanks) )?(bye|goodbye)": "Goodbye!",
    r"ok|okay|great|got it": "Is there anything else you would like to know?",
}


def courtesy(message: str) -> str | None:
    said = " ".join(re.findall(r"\w+", message.lower()))
    return next((reply for pattern, reply in _COURTESIES.items() if re.fullmatch(pattern, said)), None)
