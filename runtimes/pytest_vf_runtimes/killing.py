"""Kills a command from inside its sandbox."""

# This finds a command's tagged processes, with their sessions and
# descendants, using nothing but the shell. They are stopped first, so that none can fork its way out.
KILL_TAGGED = r"""
tag=$1 found=' ' sessions=' ' grew=1
while [ "$grew" ]; do
    grew=
    for folder in /proc/[0-9]*; do
        pid=${folder#/proc/} ours=
        case " 1 $$$found" in *" $pid "*) continue ;; esac
        read -r stat <"$folder/stat" || continue
        set -- ${stat##*) }
        case $found in *" $2 "*) ours=1 ;; esac
        case $sessions in *" $4 "*) ours=1 ;; esac
        [ "$ours" ] || while read -r line || [ "$line" ]; do
            case $line in *"$tag"*) ours=1 && break ;; esac
        done <"$folder/environ"
        [ "$ours" ] || continue
        kill -STOP "$pid"
        found="$found$pid " grew=1
        [ "$4" -gt 1 ] && sessions="$sessions$4 "
    done
done 2>/dev/null
kill -KILL $found 2>/dev/null
exit 0
"""
KILL_SECONDS = 60
