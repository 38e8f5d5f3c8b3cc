# Add to .gitlab-ci.yml. requirements.txt installs privguard from a wheel or a git URL.
# The runner sees the training data, so it must be trusted with it.
privacy:
  image: python:3.12
  script:
    - pip install -r requirements.txt
    - privguard audit model.skops --members train.csv --non-members test.csv --label income
      --policy policy.toml --out audit --junit privacy.xml
  artifacts:
    when: always
    paths: [audit]
    exclude: ["audit/private/**"]
    reports:
      junit: privacy.xml
