# Ends a browser and removes its folder, $1, once stdin has ended. That happens however the host
# ends, even by SIGKILL. The first line of stdin is the browser's process group.
trap '' HUP INT TERM
read -r group
read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
# A process that has just been killed may still make a file.
for _ in 1 2 3 4 5 6 7 8 9 10; do
    rm -rf -- "$1" && exit
    sleep 0.2
done
