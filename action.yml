name: kernelfleet ab
description: Measure a pull request against its base, in turns on one runner, and fail if anything got slower.

inputs:
  files:
    description: The benchmark files, or a kernelfleet.toml, one to a line. Default is what `kernelfleet ab` finds.
    default: ""
  base:
    description: The commit to compare with. Default is the one that the pull request or merge group was merged onto.
    default: ""
  threshold:
    description: The smallest change that counts.
    default: 2%
  strict:
    description: Whether an inconclusive result fails the job too.
    default: "false"
  python:
    description: A Python, 3.11 or later, that has the project's own dependencies.
    default: python3
  install:
    description: Whether to install this version of kernelfleet for that Python first.
    default: "true"
  working-directory:
    description: The folder that the files are named from.
    default: .

outputs:
  exit-code:
    description: 0 is a pass, 1 a finding, 2 bad input, 3 incomplete, and 4 a failure of kernelfleet.
    value: ${{ steps.ab.outputs.exit-code }}
  report:
    description: The path of the report in Markdown, which is also the job's summary.
    value: ${{ steps.ab.outputs.report }}

runs:
  using: composite
  steps:
    # Inputs reach the scripts as variables, so that no text in them can become a command.
    - if: inputs.install == 'true'
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH"'
    - id: ab
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE: ${{ inputs.base }}
        FILES: ${{ inputs.files }}
        PYTHON: ${{ inputs.python }}
        STRICT: ${{ inputs.strict }}
        THRESHOLD: ${{ inputs.threshold }}
      run: bash "$GITHUB_ACTION_PATH/deploy/github-ab.sh"
