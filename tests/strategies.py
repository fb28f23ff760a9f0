"""Valid dialogues, awkward ones included, for the property tests."""

from hypothesis import strategies as st

_PIECES = [
    "tea",
    "China",
    "The Moon",
    "bees",
    "is",
    "from",
    "three",
    ".",
    ". ",
    "?\n",
    "\n\n",
    "  ",
    "é",
    "日本語。",
    "😀",
]
_MARKUP = ["<k1>", "<k0>", "</s>", "<s>", "<pad>", "[Tea]<k2>", "[SEP]", "<unk>"]

text = st.lists(st.sampled_from(_PIECES + _MARKUP) | st.text(max_size=4), max_size=14).map(" ".join)
long_text = st.builds(lambda piece, times: piece * times, text, st.sampled_from([1, 1, 3, 40]))
document = st.one_of(
    long_text,
    st.fixed_dictionaries({"title": long_text, "text": long_text}),
    st.fixed_dictionaries({"sentences": st.lists(long_text, max_size=16)}, optional={"title": text}),
)
documents = st.lists(document, max_size=3)


def sentences_of(some_documents):
    lists = [entry.get("sentences", []) for entry in some_documents if isinstance(entry, dict)]
    return [sentence for sentences in lists for sentence in sentences if sentence.strip()]


def labels(some_documents):
    sentence = st.sampled_from([*sentences_of(some_documents), "This is in no document."])
    return st.none() | st.lists(sentence.map(lambda value: {"sentence": value}), max_size=2)


@st.composite
def dialogues(draw):
    shared = draw(documents)
    messages = []
    for role in draw(st.lists(st.sampled_from(["user", "assistant"]), max_size=6)):
        message = {"role": role, "content": draw(long_text)}
        if role == "assistant":
            message["documents"] = draw(st.none() | st.none() | documents)
            message["knowledge"] = draw(labels(message["documents"] or shared))
        messages.append(message)
    return {"topic": draw(st.none() | long_text), "documents": shared, "messages": messages}


def with_reply(dialogue, content, knowledge):
    closing = {"role": "assistant", "content": content, "knowledge": knowledge}
    return {**dialogue, "messages": [*dialogue["messages"], closing]}


def asking(dialogue):
    return {**dialogue, "messages": [*dialogue["messages"], {"role": "user", "content": "Where is tea from?"}]}


def before_each_reply(dialogue):
    """For each assistant message: the dialogue before it, and the message."""
    messages = dialogue["messages"]
    return [
        ({**dialogue, "messages": messages[:index]}, message)
        for index, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def up_to_each_reply(dialogue):
    return [{**past, "messages": [*past["messages"], message]} for past, message in before_each_reply(dialogue)]
