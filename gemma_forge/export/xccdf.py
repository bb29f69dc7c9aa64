"""Write a checklist's statuses as XCCDF 1.2 results, under DISA's ids and our own name.

STIG Manager imports such a file as automated results. It reads a rule's details and comments from
the elements `detail` and `comment` in its `check-content`, and a few facts by names of its own.
"""

from importlib import metadata
from pathlib import Path

from lxml import etree
from lxml.builder import ElementMaker

from gemma_forge.assessment.assessment import Assessment
from gemma_forge.errors import UsageError
from gemma_forge.export.checklist import Checklist, Review
from gemma_forge.protocol.results import Result
from gemma_forge.scap.content.manual import Manual, Requirement
from gemma_forge.site.answers import Status

_NAMESPACE, _OWN = "http://checklists.nist.gov/xccdf/1.2", "urn:gemma-forge:review"
_XCCDF = ElementMaker(namespace=_NAMESPACE, nsmap={None: _NAMESPACE, "forge": _OWN})
_FORGE = ElementMaker(namespace=_OWN)
_PRODUCT, _LARGEST = "cpe:/a:gemma-forge:gemma-forge:", 64 << 20
_DISA = "xccdf_mil.disa.stig_"
_FACT, _MANAGERS_FACT = (
    "urn:xccdf:fact:asset:identifier:",
    "tag:stig-manager@users.noreply.github.com,2020:asset:",
)
_RESULTS = {
    Status.OPEN: Result.FAIL,
    Status.NOT_A_FINDING: Result.PASS,
    Status.NOT_APPLICABLE: Result.NOT_APPLICABLE,
    Status.NOT_REVIEWED: Result.NOT_CHECKED,
}


def check_output(path: Path) -> None:
    """Refuse to overwrite any file but our own earlier results."""
    size = path.stat().st_size if path.is_file() else 0
    if size and (size > _LARGEST or _PRODUCT.encode() not in path.read_bytes()):
        raise UsageError(f"{path} exists, and holds no XCCDF results of ours.", "Name a new file.")


def write(manual: Manual, checklist: Checklist, found: Assessment) -> bytes:
    asset, time = checklist.asset, found.time.isoformat(timespec="seconds")
    results = (_result(one, checklist.reviews[one.stig_id], found) for one in manual.requirements)
    test = _XCCDF.TestResult(
        _XCCDF.title(" ".join(filter(None, (asset.get("MARKING"), f"{found.tally}.")))),
        _XCCDF.remark(found.source),
        _XCCDF.target(asset["HOST_NAME"]),
        *(_XCCDF("target-address", one) for one in found.state.asset.addresses),
        _XCCDF("target-facts", *_facts(checklist)),
        *results,
        _XCCDF.score(
            _share_met(checklist), system="urn:xccdf:scoring:flat-unweighted", maximum="100"
        ),
        id=f"xccdf_gemma-forge_testresult_{found.scan.run.id}",
        **{"end-time": time},
    )
    test.set("test-system", f"{_PRODUCT}{metadata.version('gemma-forge')}")
    benchmark = _XCCDF.Benchmark(
        _XCCDF.status("accepted"),
        _XCCDF.title(manual.title),
        _XCCDF("plain-text", manual.release, id="release-info"),
        _XCCDF.version(manual.version),
        *map(_group, manual.requirements),
        test,
        id=f"{_DISA}benchmark_{manual.id}",
    )
    return etree.tostring(benchmark, encoding="UTF-8", xml_declaration=True, pretty_print=True)


def _facts(checklist: Checklist) -> list[etree._Element]:
    asset = checklist.asset
    facts = {
        f"{_FACT}host_name": asset["HOST_NAME"],
        f"{_FACT}fqdn": asset.get("HOST_FQDN"),
        f"{_MANAGERS_FACT}fqdn": asset.get("HOST_FQDN"),
        f"{_MANAGERS_FACT}mac": asset.get("HOST_MAC"),
        f"{_MANAGERS_FACT}metadata:marking": asset.get("MARKING"),
    }
    return [_XCCDF.fact(value, name=name, type="string") for name, value in facts.items() if value]


def _share_met(checklist: Checklist) -> str:
    statuses = [review.status for review in checklist.reviews.values()]
    applicable = len(statuses) - statuses.count(Status.NOT_APPLICABLE)
    return f"{100 * statuses.count(Status.NOT_A_FINDING) / max(applicable, 1):.2f}"


def _group(required: Requirement) -> etree._Element:
    rule = _XCCDF.Rule(
        _XCCDF.version(required.stig_id),
        _XCCDF.title(required.title),
        id=f"{_DISA}rule_{required.rule_id}",
        severity=required.severity,
    )
    return _XCCDF.Group(rule, id=f"{_DISA}group_{required.group_id}")


def _result(required: Requirement, review: Review, found: Assessment) -> etree._Element:
    texts = _XCCDF("check-content", _FORGE.detail(review.details), _FORGE.comment(review.comments))
    return _XCCDF(
        "rule-result",
        _XCCDF.result(_RESULTS[review.status].value),
        *_override(required.stig_id, review, found),
        *(_XCCDF.ident(cci, system="http://cyber.mil/cci") for cci in required.ccis),
        _XCCDF.check(
            _XCCDF("check-content-ref", href=found.scan.run.setup.content), texts, system=_OWN
        ),
        idref=f"{_DISA}rule_{required.rule_id}",
        version=required.stig_id,
        severity=required.severity,
    )


def _override(stig_id: str, review: Review, found: Assessment) -> list[etree._Element]:
    """Mark a status that a person has decided, so that it does not pass for the scanner's."""
    verdict = found.verdicts[stig_id]
    if review.status is verdict.status:
        return []
    answer = (
        found.reviews.answers.get(stig_id) if found.reviews.answered(stig_id, verdict) else None
    )
    override = _XCCDF.override(
        _XCCDF("old-result", _RESULTS[verdict.status].value),
        _XCCDF("new-result", _RESULTS[review.status].value),
        _XCCDF.remark(answer.comment if answer else "Set by hand in a checklist."),
        time=found.time.isoformat(timespec="seconds"),
        authority=answer.reviewer if answer else "A reviewer",
    )
    return [override]
