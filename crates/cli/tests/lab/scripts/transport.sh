# shellcheck shell=bash
# Discovery and I/O with each option of the transport. The Rust test checks the PDUs at each pause.
source lib.sh
modprobe nvme-tcp

for digests in '' --hdr-digest --data-digest '--hdr-digest --data-digest'; do
	step "digests: ${digests:-none}"
	read -ra options <<<"$digests"
	prints 'Number of Records 1,' 'trtype: +tcp' 'subnqn: +transport$' -- \
		nvme discover -t tcp -a "$OUTSIDE" -s "$PORT" "${options[@]}"
	pause discovered
	connect "$OUTSIDE" "$PORT" transport "${options[@]}"
	verify 16m
	disconnect
	pause verified
done

step "flow control off"
connect "$OUTSIDE" "$PORT" transport --disable-sqflow
verify 16m
disconnect
pause verified-without-flow-control

# The host hides a broken connection by making another.
not grep -E 'error recovery|digest error|I/O error' <(dmesg)
