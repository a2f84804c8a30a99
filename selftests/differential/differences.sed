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

# An ACL has two more files.
/^mode of \.\.\/\.\.\/version:/ a\
mode of ./acls/ACL/auth/authenticate_target: 444\
mode of ./acls/ACL/info: 444

# Some ACL names that no login can match are refused.
s/created directory ('acls\/(0x[0-9a-f]{32}zz|192\.0\.2\.1:5555|192\.000\.002\.001)')/cannot create directory \1: Invalid argument/

# A target may be created before its port is there.
s/cannot create directory ('\.\.\/\.\.\/(0xf{32}|ffff:ffff:ffff:ffff)'): Invalid argument/created directory \1/
