# `ray up cluster.yaml` deploys this template for each cluster. An administrator can instead deploy it once, for users
# who may not create IAM roles: see docs/cluster.md#permissions.
AWSTemplateFormatVersion: "2010-09-09"
Description: The security group and instance profiles of a dyssweep cluster

Parameters:
  SshFrom:
    Description: The addresses that may reach the nodes by SSH, as in 203.0.113.7/32. Empty if dyssweep manages the rule
    Type: String
    Default: ""
    AllowedPattern: '((\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2]))?'
  ProfilePrefix:
    Description: The instance profiles are named PREFIX-head and PREFIX-worker
    Type: String
    Default: dyssweep
  VpcId:
    Description: The VPC of the security group. Empty for the default VPC
    Type: String
    Default: ""

Conditions:
  HasSshFrom: {"Fn::Not": [{"Fn::Equals": [{Ref: SshFrom}, ""]}]}
  HasVpcId: {"Fn::Not": [{"Fn::Equals": [{Ref: VpcId}, ""]}]}

Resources:
  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from one range, and all traffic between the nodes of a dyssweep cluster
      VpcId: {"Fn::If": [HasVpcId, {Ref: VpcId}, {Ref: "AWS::NoValue"}]}
      SecurityGroupIngress:
        "Fn::If": [HasSshFrom, [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}], []]
      Tags: [{Key: dyssweep-stack, Value: {Ref: "AWS::StackName"}}]
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {"Fn::GetAtt": [Group, GroupId]}
      SourceSecurityGroupId: {"Fn::GetAtt": [Group, GroupId]}
      IpProtocol: "-1"

  # Workers get all that they need from the head and the model hub, so their role allows nothing.
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: {"Fn::Sub": "${ProfilePrefix}-worker"}, Roles: [{Ref: WorkerRole}]}

  # Ray's own role for a head can read every S3 bucket, and can neither look up the image nor give a worker its role.
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", "ec2:RunInstances", "ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "*"
              - {Effect: Allow, Action: "ssm:GetParameters", Resource: "arn:aws:ssm:*::parameter/aws/service/*"}
              - {Effect: Allow, Action: "iam:PassRole", Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}
              - Effect: Allow
                Action: "iam:CreateServiceLinkedRole"
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: {"Fn::Sub": "${ProfilePrefix}-head"}, Roles: [{Ref: HeadRole}]}

Outputs:
  SecurityGroupId:
    Value: {"Fn::GetAtt": [Group, GroupId]}
