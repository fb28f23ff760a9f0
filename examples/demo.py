"""Trains GenKS for a few minutes on the bundled sample, the first time it runs, and then holds a conversation."""

from pathlib import Path

import kgd
from kgd.training.genks import train_genks

MODEL = Path("runs/demo-genks")
DOCUMENTS = [
    {
        "title": "Tea",
        "text": "Tea is brewed from the leaves of an evergreen shrub. It was first drunk in China. "
        "Green tea is made from leaves that have not been oxidised.",
    },
    {
        "title": "Brewing tea",
        "text": "Black tea is usually steeped for three to five minutes. Boiling water makes green tea bitter.",
    },
]
QUESTIONS = ["Where does tea come from?", "How long should I steep black tea?", "Why is my green tea bitter?"]


def main() -> None:
    if not (MODEL / "config.json").exists():
        train_genks(["--output_dir", str(MODEL)])
    chat = kgd.load(MODEL)
    print(
        "\nThis model has seen only twelve dialogues, this one among them. It shows the interface, not the quality.\n"
    )
    messages = []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        reply = chat({"topic": "Tea", "messages": messages, "documents": DOCUMENTS})
        messages.append(reply)
        sources = [f'{cited["title"]}: "{cited["sentence"]}" ({cited["score"]:.2f})' for cited in reply["knowledge"]]
        print(f"you:  {question}\nkgd:  {reply['content']}\n      {''.join(sources) or '(no sentence used)'}\n")


if __name__ == "__main__":
    main()
