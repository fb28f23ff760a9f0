"""The Hub's rules for a card's header. It applies them only on upload, which is after training."""

import re
from difflib import get_close_matches

import yaml
from huggingface_hub import ModelCard
from huggingface_hub.utils import validate_repo_id

_LICENCES = """
    afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
    bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5
    cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0
    cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0
    cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0
    eupl-1.1 eupl-1.2 fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research
    intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 lppl-1.3c mit
    mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openmdw-1.1 openrail openrail++ osl-3.0 other pddl postgresql
    unknown unlicense wtfpl zlib
""".split()  # noqa: SIM905


def check_licence(licence: str | None) -> None:
    if licence and licence not in _LICENCES:
        guess = "".join(f" Did you mean {name}?" for name in get_close_matches(licence.lower(), _LICENCES, 1))
        raise ValueError(f"The license {licence!r} is not on the Hub's list.{guess} For an unlisted one, give `other`.")


def check_card(text: str, name: object) -> None:
    def listed(field: str) -> list[str]:
        value = header.get(field) or []
        return list(map(str, value if isinstance(value, list) else [value]))

    try:
        header = ModelCard(text).data
        for licence in listed("license"):
            check_licence(licence)
        for base in listed("base_model"):
            validate_repo_id(base)
        for language in listed("language"):
            if not re.fullmatch("[a-z]{2,3}|code|multilingual", language):
                raise ValueError(f"The language {language!r} is not an ISO 639 code, such as en.")
    except (ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise ValueError(f"The Hub would refuse the header of {name}: {error}") from None
