# SPDX-License-Identifier: GPL-2.0
#
# Turns ib_srpt's transcript into srpt_rs's. Each rule is a difference that the
# manual lists.

# Of a buffer that is longer than the answer, only the answer is written.
s/ excess$//

# max_it_iu_len is what the initiator asked for.
s/max_it_iu=8276 max_ti_iu=([0-9]+)/max_it_iu=\1 max_ti_iu=\1/

# A buffer of several descriptors is whole, however short its first one is.
s/^(inquiry_scattered: status=00 data=000006025bb800024c494f2d).*/\14f52472049424c4f434b(20*10)342e3020/

# Immediate data is not granted at an offset that no request can reach.
/^immediate_past_iu:/ s/flags=0x81/flags=0x01/

# A connection request that is not a login is rejected.
s/^(not_a_login:).*/\1 rejected reason=0x10000/

# An ACL has three more files.
/^mode of \.\.\/\.\.\/version:/ a\
mode of ./acls/ACL/auth/authenticate_target: 444\
mode of ./acls/ACL/info: 444\
mode of ./acls/ACL/tag: 644

# ACL names that no login can match are refused.
s/created directory ('acls\/(0x|0x[0-9a-f]{32}(01|zz)|0002:c903:00a0:5de(1:1|z))')/cannot create directory \1: Invalid argument/
s/created directory ('acls\/(192\.0\.2\.1:5555|192\.000\.002\.001)')/cannot create directory \1: Invalid argument/

# So is a second spelling of an initiator, here of 0x12 and of 2001:db8::1.
s/created directory ('acls\/(12|2001:0db8:(0000:){5}0001)')/cannot create directory \1: File exists/

# Two more spellings are taken.
s/cannot create directory ('acls\/(0x123|\[2001:db8::1\])'): Invalid argument/created directory \1/

# A target may be created before its port is there.
s/cannot create directory ('\.\.\/\.\.\/(0xf{32}|ffff:ffff:ffff:ffff)'): Invalid argument/created directory \1/
