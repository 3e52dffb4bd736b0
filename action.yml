name: qship check
description: Check the files that qship.toml lists against their checkpoints, and hold them to their budgets.

inputs:
  project:
    description: The project file, or its folder.
    default: qship.toml
  models:
    description: The names of the models to check, with spaces or line breaks between them. By default, all.
    default: ""
  extras:
    description: The extras to install, such as "micro,compile". The runtimes of the project need them.
    default: ""
  strict:
    description: Whether a warning fails the check.
    default: "false"
  install:
    description: Whether to install qship. With "false", the job's own Python must have it.
    default: "true"
  reports:
    description: The folder for junit.xml, report.json and report.html.
    default: qship-reports

runs:
  using: composite
  steps:
    - name: Install qship
      if: inputs.install == 'true'
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: |
        # Left alone, pip takes a CUDA build of several GB.
        python -c "import torch" 2>/dev/null ||
          python -m pip install --quiet torch --extra-index-url https://download.pytorch.org/whl/cpu
        python -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Check the models
      shell: bash
      env:
        PROJECT: ${{ inputs.project }}
        MODELS: ${{ inputs.models }}
        STRICT: ${{ inputs.strict }}
        REPORTS: ${{ inputs.reports }}
      run: |
        read -rd "" -a words <<<"$MODELS" || true  # It reads all lines, and calls their end a failure.
        if [ "$STRICT" = true ]; then words+=(--strict); fi
        status=0
        python -m qship check --project "$PROJECT" --junit "$REPORTS/junit.xml" --json "$REPORTS/report.json" \
          --html "$REPORTS/report.html" --markdown "$RUNNER_TEMP/qship.md" "${words[@]}" || status=$?
        if [ -f "$RUNNER_TEMP/qship.md" ]; then
          cat "$RUNNER_TEMP/qship.md" >>"$GITHUB_STEP_SUMMARY"
          rm "$RUNNER_TEMP/qship.md"
        fi
        exit "$status"
