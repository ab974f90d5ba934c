#!/usr/bin/env bash
# The step of action.yml that runs `kernelfleet ab` and writes the job's summary. Its inputs are variables.
set -euo pipefail

if [[ -z $BASE ]]; then
    echo "error: this is not a pull request, so give the action a base" >&2
    exit 2
fi
# A default checkout has only the one commit under test, and no branches.
if ! base=$(git rev-parse --verify --quiet --end-of-options "$BASE^{commit}"); then
    git fetch --quiet --no-tags --depth=1 --end-of-options origin "$BASE"
    base=$(git rev-parse FETCH_HEAD)
fi

options=(--format markdown --threshold "$THRESHOLD" --db "$RUNNER_TEMP/kernelfleet.db")
if [[ $STRICT == true ]]; then
    options+=(--strict)
fi
names=()
while read -r file; do
    if [[ -n $file ]]; then
        names+=("$file")
    fi
done <<<"$FILES"

report=$RUNNER_TEMP/kernelfleet.md
code=0
"$PYTHON" -P -c 'from kernelfleet.orchestrator.cli import main; main()' ab "${options[@]}" -- "$base" . "${names[@]}" \
    >"$report" || code=$?
if [[ ! -s $report ]]; then
    echo "kernelfleet could not compare the two commits (exit code $code). The step's log says why." >"$report"
fi
cat "$report" >>"$GITHUB_STEP_SUMMARY"
printf 'exit-code=%s\nreport=%s\n' "$code" "$report" >>"$GITHUB_OUTPUT"
exit "$code"
