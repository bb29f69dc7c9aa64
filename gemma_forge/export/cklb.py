"""Read and write CKLB, the JSON checklist of STIG Viewer 3."""

import json
import uuid
from datetime import UTC, datetime
from typing import Any

from gemma_forge import text
from gemma_forge.export.checklist import Checklist, Review
from gemma_forge.scap.content.manual import Manual, Requirement
from gemma_forge.site.answers import Status

_ASSET = {
    "target_type": "ASSET_TYPE",
    "host_name": "HOST_NAME",
    "ip_address": "HOST_IP",
    "mac_address": "HOST_MAC",
    "fqdn": "HOST_FQDN",
    "comments": "TARGET_COMMENT",
    "role": "ROLE",
    "technology_area": "TECH_AREA",
    "web_db_site": "WEB_DB_SITE",
    "web_db_instance": "WEB_DB_INSTANCE",
}
_NOTES = {
    "discussion": "VulnDiscussion",
    "false_positives": "FalsePositives",
    "false_negatives": "FalseNegatives",
    "documentable": "Documentable",
    "mitigations": "Mitigations",
    "potential_impacts": "PotentialImpacts",
    "third_party_tools": "ThirdPartyTools",
    "mitigation_control": "MitigationControl",
    "responsibility": "Responsibility",
    "security_override_guidance": "SeverityOverrideGuidance",
    "ia_controls": "IAControls",
}


def write(manual: Manual, checklist: Checklist) -> bytes:
    asset = {"ASSET_TYPE": "Computing", "ROLE": "None"} | checklist.asset
    stig_uuid, now = str(uuid.uuid4()), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z"
    shared = {"stig_uuid": stig_uuid, "createdAt": now, "updatedAt": now}
    shared |= {"reference_identifier": manual.target_key, "classification": "Unclassified"}
    stig = {
        "stig_name": manual.title,
        "display_name": manual.title.removesuffix(" Security Technical Implementation Guide"),
        "stig_id": manual.id,
        "version": manual.version,  # DISA's schema lacks it, and STIG Manager needs it
        "release_info": manual.release,
        "uuid": stig_uuid,
        "reference_identifier": manual.target_key,
        "size": len(manual.requirements),
        "rules": [_rule(r, checklist.reviews[r.stig_id]) | shared for r in manual.requirements],
    }
    document = {
        # DISA's schema has no field for the marking, so it leads the title and the comments.
        "title": " ".join(filter(None, (asset.get("MARKING"), asset["HOST_NAME"], manual.id))),
        "id": str(uuid.uuid4()),
        "cklb_version": "1.0",
        "active": False,
        "mode": 1,
        "has_path": True,
        "target_data": {key: asset.get(name, "") for key, name in _ASSET.items()}
        | {"is_web_database": asset.get("WEB_OR_DATABASE") == "true"},
        "stigs": [stig],
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _rule(rule: Requirement, review: Review) -> dict[str, Any]:
    override = {"severity": review.severity, "reason": review.severity_reason}
    return {
        "uuid": str(uuid.uuid4()),
        "group_id": rule.group_id,
        "group_id_src": rule.group_id,
        "group_title": rule.group_title,
        "group_tree": [{"id": rule.group_id, "title": rule.group_title, "description": ""}],
        "rule_id": rule.rule_id.removesuffix("_rule"),
        "rule_id_src": rule.rule_id,
        "rule_version": rule.stig_id,
        "rule_title": rule.title,
        "severity": rule.severity,
        "weight": rule.weight,
        **{key: rule.notes.get(note, "") for key, note in _NOTES.items()},
        "check_content": rule.check,
        "check_content_ref": rule.check_ref,
        "fix_text": rule.fix,
        "legacy_ids": rule.legacy_ids,
        "ccis": rule.ccis,
        "status": review.status,
        "finding_details": review.details,
        "comments": review.comments,
        "overrides": {"severity": override} if review.severity else {},
    }


def read(document: dict[str, Any]) -> Checklist:
    """Read a parsed CKLB file. STIG Manager writes null for an empty text, so that is accepted."""
    reviews = {}
    for rule in (rule for stig in document["stigs"] for rule in stig.get("rules", ())):
        override = (rule.get("overrides") or {}).get("severity") or {}
        said = [rule.get("finding_details"), rule.get("comments")]
        said += [override.get("severity"), override.get("reason")]
        status = Status((rule.get("status") or Status.NOT_REVIEWED).lower())
        reviews[rule["rule_version"].upper()] = Review(status, *map(_words, said))
    target = document.get("target_data") or {}
    asset = {name: _words(target.get(key)) for key, name in _ASSET.items()}
    asset["WEB_OR_DATABASE"] = "true" if target.get("is_web_database") else "false"
    return Checklist(asset, reviews)


def _words(value: str | None) -> str:
    return text.printable(value or "")
