def warnings(reporter):
    """Its findings, as a person reads them."""
    return [str(finding) for finding in reporter.result.findings]
