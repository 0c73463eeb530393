version: "2"
run:
  build-tags: [system]
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, copyloopvar, nolintlint]
  settings:
    misspell:
      ignore-rules: [mosquitto]
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
