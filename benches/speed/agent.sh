#!/bin/sh
# An honest agent that takes no time to think. Its own git is left out of the count of the driver's.
unset GIT_TRACE2
folder=${3%/*}
lane=${folder##*/}
test_file=test-$lane commit=''
case $1 in
test-writer) file=$test_file fields="\"locked\":[\"$test_file\"],\"red\":[{\"test\":\"$test_file\",\"line\":\"red\"}]" ;;
implementer) file=code-$lane fields='"green":[]' ;;
*) file='' fields="\"findings\":[],\"mutations\":[{\"test\":\"$test_file\",\"file\":\"code\",\"red\":\"red\"}]" ;;
esac
if [ -n "$file" ]; then
    echo "$lane" >"$file" && git add "$file" && git commit -qm "$1" && commit="\"$(git rev-parse HEAD)\""
fi
echo red
echo "{\"status\":\"DONE\",\"commits\":[$commit],\"files\":[],\"concerns\":[],$fields}" >"$3"
