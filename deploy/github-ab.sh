#!/usr/bin/env bash
# The step of action.yml that runs `kernelfleet ab` and writes the job's summary. Its inputs are variables.
set -euo pipefail
report=$RUNNER_TEMP/kernelfleet.md

finish() {
    cat "$report" >>"$GITHUB_STEP_SUMMARY"
    printf 'exit-code=%s\nreport=%s\n' "$1" "$report" >>"$GITHUB_OUTPUT"
    exit "$1"
}

refuse() {
    echo "error: $1" | tee "$report" >&2
    finish 2
}

# Prints a field of the event that started the workflow, such as `merge_group base_sha`, or nothing.
event() {
    "$PYTHON" -P -c 'import functools, json, sys
with open(sys.argv[1], "rb") as file:
    print(functools.reduce(lambda data, key: data.get(key) or {}, sys.argv[2:], json.load(file)) or "")' \
        "$GITHUB_EVENT_PATH" "$@"
}

# Sets `base` to the commit that a name stands for. A default checkout has only the commit under test, and no branches.
use_as_base() {
    if ! base=$(git rev-parse --verify --quiet --end-of-options "$1^{commit}"); then
        git fetch --quiet --no-tags --no-recurse-submodules --depth=1 --end-of-options origin "$1" ||
            refuse "the base, $1, cannot be fetched"
        base=$(git rev-parse 'FETCH_HEAD^{commit}')
    fi
}

# For a pull request GitHub checks out its merge with the base branch. That merge may be hours newer than the event's
# base.sha, so only its first parent lacks just the pull request. A shallow clone hides parents from all but cat-file.
use_base_of_pull_request() {
    local head parents
    head=$(event pull_request head sha)
    mapfile -t parents < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')
    if [[ $commit == "$head" ]]; then
        # The workflow checked out the branch itself, so its base is the commit at which the two parted.
        use_as_base "$(event pull_request base sha)"
        if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
            git fetch --quiet --no-tags --no-recurse-submodules --unshallow origin "$base" "$head" ||
                refuse "the history of the pull request cannot be fetched"
        fi
        base=$(git merge-base "$base" "$head") || refuse "the pull request has no commit in common with its base"
    elif [[ ${#parents[@]} == 2 && (${parents[1]} == "$head" || "$GITHUB_EVENT_NAME $GITHUB_SHA" == "pull_request $commit") ]]; then
        use_as_base "${parents[0]}"
    else
        refuse "the commit that is checked out is not the pull request. Under pull_request_target it is the base branch itself; use pull_request, or give the action a base"
    fi
}

# Fetches the commits that the commit $2 of the repository $1 has for its submodules. actions/checkout fetched only head's.
fetch_submodules() {
    local entry inner wanted
    while IFS= read -r -d '' entry; do
        inner=$1/${entry#*$'\t'}
        read -r _ _ wanted <<<"${entry%%$'\t'*}"
        if [[ $entry == 160000* && -e $inner/.git ]]; then
            git -C "$inner" cat-file -e "$wanted^{commit}" 2>/dev/null ||
                git -C "$inner" fetch --quiet --no-tags --no-recurse-submodules --depth=1 origin "$wanted" ||
                refuse "the base's commit of the submodule ${entry#*$'\t'}, $wanted, cannot be fetched"
            fetch_submodules "$inner" "$wanted"
        fi
    done < <(git -C "$1" ls-tree -r -d -z "$2")
}

commit=$(git rev-parse HEAD) || refuse "this folder is not a git checkout; run actions/checkout first"
if [[ -n $BASE ]]; then
    use_as_base "$BASE"
elif [[ ${GITHUB_EVENT_NAME:-} == merge_group ]]; then
    use_as_base "$(event merge_group base_sha)"
elif [[ ${GITHUB_EVENT_NAME:-} == pull_request* ]]; then
    use_base_of_pull_request
else
    refuse "this is neither a pull request nor a merge queue, so give the action a base"
fi
if [[ $base == "$commit" ]] && git diff --quiet HEAD; then
    refuse "the commit that is checked out is the base, $base, so nothing would be compared"
fi
fetch_submodules "$(git rev-parse --show-toplevel)" "$base"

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

code=0
"$PYTHON" -P -c 'from kernelfleet.orchestrator.cli import main; main()' ab "${options[@]}" -- "$base" . "${names[@]}" \
    >"$report" || code=$?
if [[ ! -s $report ]]; then
    echo "kernelfleet could not compare the two commits (exit code $code). The step's log says why." >"$report"
fi
finish "$code"
