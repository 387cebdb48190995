version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        engine:
          files: ["**/conversation/**", "**/identity/**", "!$test"]
          deny:
            - {pkg: database/sql, desc: the engine contains no SQL}
            - {pkg: github.com/jackc, desc: the engine contains no SQL}
            - {pkg: github.com/roomgate/roomgate/store, desc: use conversation/storage}
            - {pkg: github.com/roomgate/roomgate/surfaces, desc: use conversation/chat}
            - {pkg: github.com/roomgate/roomgate/agents, desc: use conversation/agent}
            - {pkg: github.com/roomgate/roomgate/jaibber, desc: use conversation/agent}
            - {pkg: github.com/roomgate/roomgate/config, desc: gateway passes the config to the engine}
            - {pkg: github.com/roomgate/roomgate/gateway, desc: gateway imports the engine}
        contracts:
          files: ["**/conversation/agent/**", "**/conversation/chat/**", "**/conversation/feed/**", "**/conversation/storage/**", "!$test"]
          deny:
            - {pkg: github.com/roomgate/roomgate/conversation/internal, desc: a contract does not depend on the engine}
        engine-importers:
          files: ["$all", "!$test", "!**/gateway/*.go", "!**/internal/test/**", "!**/testkit/conformance/**"]
          deny:
            - {pkg: github.com/roomgate/roomgate/conversation$, desc: only gateway and tests import the engine; use its contracts}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test names its person or room at each call, even where that is always the same one.
      - {path: _test\.go, linters: [unparam], text: always receives}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
