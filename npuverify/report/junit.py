"""JUnit XML, in the subset that GitLab, Jenkins and the GitHub test reporters share."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from npuverify.core.words import printable
from npuverify.report.text import case_text, finding, status
from npuverify.report.verdict import CaseVerdict, SuiteVerdict

TAGS = {"fail": "failure", "error": "error", "known": "skipped"}
# A file with no test reads as a pass, and nothing compared is not one.
NO_CASES = (CaseVerdict("npuverify", "error", summary=("no case was judged",)),)


def render(suite: SuiteVerdict) -> str:
    cases = suite.cases or NO_CASES
    counts = Counter(map(status, cases))
    totals = {
        "name": "npuverify",
        "tests": str(len(cases)),
        "failures": str(counts["fail"]),
        "errors": str(counts["error"]),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = Element("testsuites", totals)
    group = SubElement(root, "testsuite", totals, skipped=str(counts["known"]))
    group.extend([_testcase(case) for case in cases])
    if suite.notes:
        SubElement(group, "system-out").text = printable("\n".join(suite.notes))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _testcase(case: CaseVerdict) -> Element:
    classname = printable(f"npuverify.{case.operator}" if case.operator else "npuverify")
    element = Element("testcase", classname=classname, name=printable(case.name), time=f"{case.seconds:.3f}")
    outcome = SubElement(element, TAGS.get(status(case), "system-out"))
    outcome.text = case_text(case)
    if status(case) in TAGS:
        outcome.set("message", printable(finding(case)))
    if status(case) == "fail" and case.diagnosis:
        outcome.set("type", case.diagnosis.kind)
    return element
