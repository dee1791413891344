# shellcheck shell=bash disable=SC2154
# boto3, the AWS CLI and rclone at their default settings. They are told of this gateway alone.
start_gateway --device none
export HOME=$work AWS_EC2_METADATA_DISABLED=true AWS_DEFAULT_REGION=us-east-1
unset XDG_CONFIG_HOME AWS_PROFILE AWS_SESSION_TOKEN AWS_CA_BUNDLE AWS_CONFIG_FILE \
    AWS_SHARED_CREDENTIALS_FILE "${!RCLONE_@}"
mkdir -p sent/folder
: >sent/empty
echo hello >'sent/folder/un café + 100%.txt'
# The first two cut this into parts and ranges.
head -c 17M /dev/urandom >sent/large

# Debian's packages are for Debian's Python.
"${TEST_PYTHON:-/usr/bin/python3}" "$here/boto.py" "$url"
diff -r sent "$root/bucket/boto3"
diff -r sent boto3

aws() { "${TEST_AWS:-/usr/bin/aws}" --endpoint-url "$url" "$@"; }
aws s3 cp --quiet --recursive sent s3://bucket/aws
aws s3 sync --quiet s3://bucket/aws aws
diff -r sent "$root/bucket/aws"
diff -r sent aws

cat >rclone.conf <<CONFIG
[gateway]
type = s3
provider = Other
endpoint = $url
access_key_id = $AWS_ACCESS_KEY_ID
secret_access_key = $AWS_SECRET_ACCESS_KEY
CONFIG
rclone() { command rclone --config rclone.conf "$@"; }
touch -d 2001-02-03 sent/large
rclone copy sent gateway:made/rclone
rclone copyto sent/large gateway:bucket/large
rclone copy gateway:made/rclone rclone
diff -r sent "$root/made/rclone"
diff -r sent rclone
cmp sent/large "$root/bucket/large"
[ "$(date -r rclone/large +%F)" = 2001-02-03 ]
stop_gateway
