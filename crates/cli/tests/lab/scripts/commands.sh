# shellcheck shell=bash
# nvme-cli's commands, against a target that the Rust test changes at each pause.
source lib.sh
modprobe nvme-tcp

feature_is() { # ID VALUE
	prints "Current value: ?(0x)?0*${2#0x}\$" -- nvme get-feature "/dev/$controller" -f "$1"
}
set_feature() { nvme set-feature "/dev/$controller" -f "$1" -v "$2" "${@:3}" >/dev/null; }

# This controller has nothing to do while the rest is checked.
keep_alive=20
connect "$OUTSIDE" "$PORT" idle --keep-alive-tmo $keep_alive
feature_is 0xf "$(printf %x $((keep_alive * 1000)))"
idle=$controller idle_id=$(controller_attribute cntlid) idle_since=$SECONDS

connect "$OUTSIDE" "$PORT" commands
device=/dev/$controller uuid=$(disk_attribute uuid)

step "identify"
prints '^sn +: SERIAL-1 ' '^mn +: Ripstop ' '^ver +: 0x20000$' '^mdts +: 8$' '^subnqn +: commands$' -- \
	nvme id-ctrl "$device"
prints '^nsze +: 0x20000$' "^nguid +: ${uuid//-/}\$" 'lbads:9 .*in use' -- nvme id-ns "$disk"
prints "^uuid +: $uuid\$" "^nguid +: ${uuid//-/}\$" '^csi +: 0$' -- nvme ns-descs "$disk"
same "$(nvme list-ns "$device")" '[   0]:0x1'
prints '^nstat +: 0x1$' -- nvme cmdset-ind-id-ns "$device" -n 1
prints '^dmrl +: 0$' -- nvme nvm-id-ctrl "$device"
prints 'Combination\[0\]:1$' -- nvme id-iocs "$device"
prints "^$disk .*SERIAL-1 +Ripstop" -- nvme list
prints 'value: (0x)?20000$' -- nvme get-property "$device" --offset 8
fails_with 'Invalid Field' nvme get-property "$device" --offset 0xc

step "features"
feature_is 6 1
set_feature 6 0
feature_is 6 0
set_feature 6 1
set_feature 4 0x150
feature_is 4 0x150
feature_is 7 0x10001
fails_with 'Feature Identifier Not Saveable' set_feature 4 0x140 --save
fails_with 'Invalid Field' set_feature 0x7e 1

step "compare, write zeroes and deallocate"
for lba in 10 11 12 13; do write_block $lba "block$lba"; done
nvme compare "$disk" --start-block 13 --data-size 512 --data block.out
fails_with 'Compare Failure' nvme compare "$disk" --start-block 12 --data-size 512 --data block.out
nvme write-zeroes "$disk" --start-block 11 --block-count 0
same "$(read_block 10),$(read_block 11),$(read_block 12)" block10,,block12
nvme dsm "$disk" --ad --slbs 10,13 --blocks 1,1
same "$(read_block 10),$(read_block 12),$(read_block 13)" ,block12,

step "logs"
fails_with 'LBA Out of Range' nvme read "$disk" --start-block $((0x20000)) --data-size 512
prints '^status_field.*LBA Out of Range' '^nsid\s+: 0x1$' -- nvme error-log "$device" --log-entries 1
prints '^critical_warning\s+: 0$' '^host_write_commands\s+: 4$' '^media_errors\s+: 0$' -- \
	nvme smart-log "$device"
prints '^afi +: 0x1$' "^frs1 .*\($(controller_attribute firmware_rev | tr -d ' ')" -- nvme fw-log "$device"
# Without --csi, nvme-cli 2.3 sends nothing over a fabric.
prints 'Identify +\] 00000001' 'Read +\] 00000001' 'Write +\] 00000003' -- nvme effects-log "$device" --csi 0

step "a namespace comes and goes"
pause add-namespace
eventually find_namespace 2
same "$(blockdev --getss "$namespace")" 4096
disk=$namespace verify 4m --bssplit=4k/50:1m/50 --blockalign=4k
pause remove-namespace
eventually lacks_namespace 2

step "the list of changed namespaces"
# With events on, the kernel would read the list first, and that clears it.
set_feature 0xb 0
pause add-namespace
prints '\[ *0\]:0x2$' -- nvme changed-ns-list-log "$device"
nvme ns-rescan "$device"
eventually find_namespace 2
disconnect

step "keep alive"
while ((SECONDS < idle_since + keep_alive * 5 / 2)); do sleep 1; done
controller=$idle
same "$(controller_attribute state) $(controller_attribute cntlid)" "live $idle_id"
disconnect
not grep 'error recovery' <(dmesg)
