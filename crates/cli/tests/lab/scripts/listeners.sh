# shellcheck shell=bash
# `ripstop serve` inside the guest, where the addresses that it prints can be followed.
source lib.sh

sudo() { "$@"; }
paste_what_was_printed() {
	# shellcheck source=/dev/null
	source serve.out
	await_disk "$nqn"
}
round_trip() {
	write_block 1 "$1"
	same "$(read_block 1)" "$1"
}

step "the printed lines work, with the driver not yet loaded"
serve disk.img --size 64M
paste_what_was_printed
prints 'traddr=127.0.0.1,trsvcid=4420' -- controller_attribute address
same "$(blockdev --getsize64 "$disk")" $((64 << 20))
round_trip raw-image
disconnect
step "loopback is all that listens by default"
not nvme connect -t tcp -a 10.0.2.15 -s 4420 -n "$nqn"
stop_server
same "$(tr -d ' \0' < <(head -c 4096 disk.img))" raw-image

for engine in uring epoll; do
	step "$engine on two cores"
	serve_and_connect disk.img --engine $engine -m 0x3
	verify 8m --numjobs=2 --offset_increment=8m --cpus_allowed=0,1 --cpus_allowed_policy=split
	prints "cores \[0-1\] with the $engine engine" -- cat serve.log
	disconnect
	stop_server
done

step "IPv6"
serve ram:1M --listen '[::1]:4421'
paste_what_was_printed
prints 'traddr=::1,trsvcid=4421' -- controller_attribute address
round_trip six
disconnect
stop_server

step "wildcards print a real address"
serve ram:1M --listen 0.0.0.0:4420 --allow-any-host
paste_what_was_printed
prints 'traddr=10.0.2.15,' -- controller_attribute address
disconnect
stop_server

step "wildcards are discovered at the address that the host used"
ip address add fd00::15/128 dev lo
serve ram:1M --listen 0.0.0.0:4420 --listen '[::]:4420' --allow-any-host
for address in 10.0.2.15 127.0.0.1 fd00::15; do
	prints 'Number of Records 1,' "^traddr: +$address\$" '^trsvcid: 4420$' -- \
		nvme discover -t tcp -a $address -s 4420
	nvme connect-all -t tcp -a $address -s 4420 --keep-alive-tmo 120
	await_disk "$nqn"
	round_trip "via$address"
	disconnect
done
stop_server

step "allow lists"
serve ram:1M --listen 0.0.0.0:4420 \
	--allow-host nqn.2014-08.org.example:host1 --allow-host nqn.2014-08.org.example:host2
for host in 1 2; do
	be_host $host
	prints "subnqn: +$nqn" -- nvme discover -t tcp -a 10.0.2.15 -s 4420 "${as[@]}"
	connect 10.0.2.15 4420 "$nqn" "${as[@]}"
	disconnect
done
be_host 3
nvme discover -t tcp -a 10.0.2.15 -s 4420 "${as[@]}" >discovered
not grep "$nqn" discovered
not nvme connect -t tcp -a 10.0.2.15 -s 4420 -n "$nqn" "${as[@]}"
prints 'is not allowed, hostnqn: .*host3' -- dmesg
eventually grep -q -- '--allow-host nqn.2014-08.org.example:host3' serve.log
stop_server

step "the printed line names the one host that is allowed"
serve ram:1M --listen 10.0.2.15:4420 --allow-host nqn.2014-08.org.example:host4
paste_what_was_printed
same "$(controller_attribute hostnqn)" nqn.2014-08.org.example:host4
disconnect
stop_server

step "read-only"
serve_and_connect disk.img --read-only
same "$(blockdev --getro "$disk")" 1
fails_with 'Write Protected' write_block 1 refused
disconnect
stop_server
