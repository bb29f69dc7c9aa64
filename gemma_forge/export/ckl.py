"""Read and write CKL, the XML checklist of STIG Viewer 2."""

import uuid

from lxml import etree
from lxml.builder import E

from gemma_forge.export.checklist import Checklist, Review
from gemma_forge.scap.content.manual import Manual, Requirement
from gemma_forge.site.answers import Status

_STATUSES = {
    Status.OPEN: "Open",
    Status.NOT_A_FINDING: "NotAFinding",
    Status.NOT_APPLICABLE: "Not_Applicable",
    Status.NOT_REVIEWED: "Not_Reviewed",
}
# The asset's fields and their defaults, in the schema's order. A field with None may be left out.
_ASSET = {
    **{"ROLE": "None", "ASSET_TYPE": "Computing", "MARKING": None},
    **{"HOST_NAME": "", "HOST_IP": "", "HOST_MAC": "", "HOST_GUID": None, "HOST_FQDN": ""},
    **{"TARGET_COMMENT": "", "TECH_AREA": "", "TARGET_KEY": "", "STIG_GUID": None},
    **{"WEB_OR_DATABASE": "false", "WEB_DB_SITE": "", "WEB_DB_INSTANCE": ""},
}
_NOTES = {
    "False_Positives": "FalsePositives",
    "False_Negatives": "FalseNegatives",
    "Documentable": "Documentable",
    "Mitigations": "Mitigations",
    "Potential_Impact": "PotentialImpacts",
    "Third_Party_Tools": "ThirdPartyTools",
    "Mitigation_Control": "MitigationControl",
    "Responsibility": "Responsibility",
    "Security_Override_Guidance": "SeverityOverrideGuidance",
}
_REVIEW = ("FINDING_DETAILS", "COMMENTS", "SEVERITY_OVERRIDE", "SEVERITY_JUSTIFICATION")


def write(manual: Manual, checklist: Checklist) -> bytes:
    info = {
        "version": manual.version,
        "classification": "UNCLASSIFIED",  # this is the marking of DISA's document, not the host's
        "customname": "",
        "stigid": manual.id,
        "description": manual.description,
        "filename": manual.file_name,
        "releaseinfo": manual.release,
        "title": manual.title,
        "uuid": str(uuid.uuid4()),
        "notice": "terms-of-use",
        "source": "STIG.DOD.MIL",
    }
    asset = _ASSET | checklist.asset | {"TARGET_KEY": manual.target_key}
    stig = E.iSTIG(
        E.STIG_INFO(*(E.SI_DATA(E.SID_NAME(k), E.SID_DATA(v)) for k, v in info.items())),
        *(
            _vuln(manual, r, checklist.reviews[r.stig_id], info["uuid"])
            for r in manual.requirements
        ),
    )
    fields = (E(name, value) for name in _ASSET if (value := asset[name]) is not None)
    root = E.CHECKLIST(E.ASSET(*fields), E.STIGS(stig))
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)


def _vuln(manual: Manual, rule: Requirement, review: Review, stig_uuid: str) -> etree._Element:
    data = [
        ("Vuln_Num", rule.group_id),
        ("Severity", rule.severity),
        ("Group_Title", rule.group_title),
        ("Rule_ID", rule.rule_id),
        ("Rule_Ver", rule.stig_id),
        ("Rule_Title", rule.title),
        ("Vuln_Discuss", rule.notes.get("VulnDiscussion", "")),
        ("IA_Controls", rule.notes.get("IAControls", "")),
        ("Check_Content", rule.check),
        ("Fix_Text", rule.fix),
        *((name, rule.notes.get(note, "")) for name, note in _NOTES.items()),
        ("Check_Content_Ref", rule.check_ref.get("name", "")),
        ("Weight", rule.weight),
        ("Class", "Unclass"),
        ("STIGRef", manual.reference),
        ("TargetKey", manual.target_key),
        ("STIG_UUID", stig_uuid),
        *(("LEGACY_ID", name) for name in rule.legacy_ids),
        *(("CCI_REF", cci) for cci in rule.ccis),
    ]
    said = (review.details, review.comments, review.severity, review.severity_reason)
    return E.VULN(
        *(E.STIG_DATA(E.VULN_ATTRIBUTE(name), E.ATTRIBUTE_DATA(value)) for name, value in data),
        E.STATUS(_STATUSES[review.status]),
        *map(E, _REVIEW, said),
    )


def read(root: etree._Element) -> Checklist:
    if root.tag != "CHECKLIST":
        raise ValueError(f"its root is {etree.QName(root).localname}")
    statuses = {name.lower(): status for status, name in _STATUSES.items()}
    reviews = {}
    for vuln in root.iter("VULN"):
        data = {d.findtext("VULN_ATTRIBUTE"): d.findtext("ATTRIBUTE_DATA", "") for d in vuln}
        status = statuses[vuln.findtext("STATUS", "").strip().lower() or "not_reviewed"]
        review = Review(status, *(vuln.findtext(name, "") for name in _REVIEW))
        reviews[data["Rule_Ver"].strip().upper()] = review
    return Checklist({name: root.findtext(f"ASSET/{name}", "") for name in _ASSET}, reviews)
