# Copy to .github/workflows/privacy.yml. requirements.txt installs privguard from a wheel or a git URL.
# The runner sees the training data, so it must be trusted with it.
name: privacy
on: pull_request
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: privguard audit model.skops --members train.csv --non-members test.csv --label income
          --policy policy.toml --out audit --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: privacy-report
          path: |
            audit
            !audit/private
