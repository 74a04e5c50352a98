# shellcheck shell=bash
# discover, identify, copy and perf against the kernel's target.
source nvmet.sh

DISKS=nqn.2014-08.org.example:disks
FAR=nqn.2014-08.org.example:far
PRIVATE=nqn.2014-08.org.example:private
FRIEND=nqn.2014-08.org.example:friend
UUID=11111111-2222-4333-8444-555555555555

configure subsystems/$DISKS attr_allow_any_host=1 attr_model='Lab model' attr_serial=LAB-1 attr_firmware=1.2.3
add_namespace $DISKS 1 1.img 4M 512 device_uuid=$UUID
add_namespace $DISKS 2 2.img 4M 4096
add_port 4420
offer 4420 $DISKS
add_port 4421 param_inline_data_size=0
offer 4421 $DISKS

configure subsystems/$FAR attr_allow_any_host=1
add_namespace $FAR 1 far.img 1M 512
configure ports/4422 addr_trtype=tcp addr_adrfam=ipv6 addr_traddr=::1 addr_trsvcid=4422
offer 4422 $FAR

configure hosts/$FRIEND
configure subsystems/$PRIVATE attr_allow_any_host=0
ln -s "$NVMET/hosts/$FRIEND" "$NVMET/subsystems/$PRIVATE/allowed_hosts/"
add_namespace $PRIVATE 1 private.img 1M 512
offer 4420 $PRIVATE

step "identify"
prints "^nqn +$DISKS\$" '^model +Lab model$' '^serial +LAB-1$' '^firmware +1\.2\.3$' \
	'^in capsule +16 KiB$' '^ +nsid +1$' '^ +nsid +2$' '^ +address +127.0.0.1:4420$' -- \
	ripstop identify "$(uri 4420 $DISKS)"
prints "\"uuid\": \"$UUID\"" '"size_bytes": 4194304,' '"block_size": 512,' '"optimized"' -- \
	ripstop identify --json "$(uri 4420 $DISKS nsid=1)"
prints '"in_capsule_bytes": 0,' '"block_size": 4096,' '"blocks": 1024,' -- \
	ripstop identify --json "$(uri 4421 $DISKS nsid=2)"

step "discover"
ripstop discover "$(uri 4420 '')" >found
prints " 4420 +nvme\+tcp://127.0.0.1:4420/$DISKS\$" -- cat found
not grep -e $PRIVATE -e $FAR found
prints "/$PRIVATE\$" -- ripstop discover "$(uri 4420 '' hostnqn=$FRIEND)"

step "referrals are followed, even in a circle, and what they lead to can be opened"
configure ports/4420/referrals/out addr_trtype=tcp addr_adrfam=ipv6 addr_traddr=::1 addr_trsvcid=4422 enable=1
configure ports/4422/referrals/back addr_trtype=tcp addr_adrfam=ipv4 addr_traddr=127.0.0.1 addr_trsvcid=4420 enable=1
ripstop discover "$(uri 4420 '')" >found
prints '^referral .*\[::1\]:4422/' -- cat found
same "$(grep -c $DISKS found)" 1
far=$(grep -o "nvme+tcp://.*$FAR" found)
same "$far" "nvme+tcp://[::1]:4422/$FAR"
prints '^ +size +1 MiB$' -- ripstop identify "$far?$PATIENT"

step "each refusal has its message"
fails_with '127.0.0.1:4429: connection refused' ripstop identify "$(uri 4429 $DISKS)"
fails_with "127.0.0.1:4420: there is no subsystem $FAR" ripstop identify "$(uri 4420 $FAR)"
fails_with '127.0.0.1:4420: host nqn.* is not allowed' ripstop identify "$(uri 4420 $PRIVATE)"
fails_with '127.0.0.1:4420: there is no namespace 3' ripstop identify "$(uri 4420 $DISKS nsid=3)"
prints "^nqn +$PRIVATE\$" -- ripstop identify "$(uri 4420 $PRIVATE hostnqn=$FRIEND)"

for port in 4420 4421; do
	for id in 1 2; do
		for digest in none header data both; do
			step "copy through port $port to namespace $id and back, with digest=$digest"
			disk=$(uri $port $DISKS "nsid=$id&digest=$digest")
			rm -f out.img back.img
			# The last write is small enough for a capsule, and ends inside a block of 4096.
			head -c $(((1 << 20) + 4096 + 512)) /dev/urandom >out.img
			cp $id.img expected.img
			dd if=out.img of=expected.img bs=1M conv=notrunc status=none
			ripstop copy --force --verify out.img "$disk" >/dev/null
			cmp expected.img $id.img
			ripstop copy "$disk" back.img >/dev/null
			cmp back.img $id.img
		done
	done
done

for id in 1 2; do
	step "holes become Write Zeroes over old data in namespace $id"
	scramble $id.img 4
	rm -f holes.img
	scramble holes.img 1
	truncate -s 4M holes.img
	fails_with 'holds data' ripstop copy holes.img "$(uri 4420 $DISKS nsid=$id)"
	prints '"zero_bytes": 3145728,' -- ripstop copy --force --json holes.img "$(uri 4420 $DISKS nsid=$id)"
	cmp holes.img $id.img
	# The loop device punches a hole for Write Zeroes, and would not for a write of zeroes.
	same "$(du -k $id.img | cut -f 1)" 1024
done

step "one namespace through two ports is the source"
fails_with 'is the source' ripstop copy --force "$(uri 4420 $DISKS)" "$(uri 4421 $DISKS nsid=1)"

step "several queues"
start_verifying "$(uri 4421 $DISKS digest=both)" -P 4 -q 200
await_io 4421
# Four of them, and the admin queue.
has_five() { (($(connections 4421) == 5)); }
eventually has_five
stop_verifying

# Runs a workload until it has been seen to do something, however slow the machine is.
load() {
	ripstop perf "$(uri 4420 $DISKS nsid=2)" -t 0.5 --force --json "$@" >perf.out || fail "perf $*"
	grep -q '^  "ios": [1-9]' perf.out
}
for workload in read randread flush write randwrite rw randrw verify unmap write_zeroes; do
	step "perf -w $workload"
	scramble 2.img 4
	cp 2.img before.img
	eventually load -w $workload
	case $workload in
	read | randread | flush) cmp before.img 2.img ;;
	unmap | write_zeroes) cmp -n 4096 /dev/zero 2.img ;;
	*) grep -q 'ripstop!' 2.img ;;
	esac
done

step "perf --raw, with requests of 1 MiB"
eventually load -w verify --raw -o 1M -q 2
