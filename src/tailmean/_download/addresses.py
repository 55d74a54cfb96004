"""Where the DomainBed data sets are published, and where each address and checksum comes from."""

from tailmean._download.fetch import RemoteFile

# Addresses, lengths and SHA-256 from TensorFlow Datasets (github.com/tensorflow/datasets,
# tensorflow_datasets/image_classification/domainnet/checksums.tsv). DomainBed uses the same six.
_BU = "http://csr.bu.edu/ftp/visda/2019/multi-source"
DOMAIN_NET_IMAGES = (
    RemoteFile(
        f"{_BU}/groundtruth/clipart.zip",
        1_270_909_081,
        "f8f248a3e8bbc9868c523ae24e6601b4c2ad102afc60c0efeb4f3255df22354d",
    ),
    RemoteFile(
        f"{_BU}/infograph.zip",
        4_338_659_804,
        "891e14f476317e97b6f06d6498c11d0a5b8d0c8b57210765ed9beb072da611fa",
    ),
    RemoteFile(
        f"{_BU}/groundtruth/painting.zip",
        3_679_366_174,
        "fa47e6d405503ea0286cabd767f176bd30e988b63ddd7b9db16cf030c9770015",
    ),
    RemoteFile(
        f"{_BU}/quickdraw.zip",
        459_920_701,
        "9f37df2a8c3733703dbb35ad9964202a65f675ca30137756457537536b485d84",
    ),
    RemoteFile(
        f"{_BU}/real.zip",
        6_062_039_589,
        "d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63",
    ),
    RemoteFile(
        f"{_BU}/sketch.zip",
        2_633_992_926,
        "23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc",
    ),
)
DOMAIN_NET_LISTS = (
    RemoteFile(
        f"{_BU}/domainnet/txt/clipart_test.txt",
        628_917,
        "62c8e36aaba1c41ad9e249099739707220a44c08f167b37ef420f34a31628a6b",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/clipart_train.txt",
        1_443_819,
        "affdadf5f95a7583e6b98030a3d35007e2613ee4dd942393c5a705ec2b429312",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/infograph_test.txt",
        728_028,
        "413cfa54ac92e7e6b242f4f09fbd9c8ace85c4deaf3cb6c81ff6b68264460136",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/infograph_train.txt",
        1_683_098,
        "36b44cbd41a2915e0dc73b4f4be8862a6f3c220f93c8d63fb2439beeae3aefda",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/painting_test.txt",
        971_888,
        "11472b13b5188e09f06918b12eebb660588c97a20e43e268d9b02e3e37eb8f97",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/painting_train.txt",
        2_241_901,
        "f1da38d50a702fddf1329f85bc607d7a2abcae7e6aec75e1fd49cc1bd340d47b",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/quickdraw_test.txt",
        2_213_400,
        "2a00a60650a453c65c356da748fec54084a197272137c440e7d52d08947357bf",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/quickdraw_train.txt",
        5_164_600,
        "3a5edd3bc215772010eebc87f158707703dd7e48091d13b816af81326a9d1c0f",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/real_test.txt",
        1_911_327,
        "2b3f75bcde309aeb5931292084b2162e936b5f189e3bb1ad716f0f74c460864c",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/real_train.txt",
        4_440_944,
        "19d483256d24aef19e581b65eda8333fd918aef3eb733fe499ff384120e3a289",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/sketch_test.txt",
        850_581,
        "3fb48fca18c507c4321f007c3f62b308ec232ff6928cbfe2af64e76ec366e840",
    ),
    RemoteFile(
        f"{_BU}/domainnet/txt/sketch_train.txt",
        1_960_222,
        "72f4bc6afa5702a1ccba800d0053c1427de87439dfaf246dbc9a2e71abfec54f",
    ),
)

# Addresses from DomainBed's domainbed/scripts/download.py, as revised after LILA's move to Google
# Cloud. We know of no checksum from LILA. The lengths are those that two unrelated public download
# scripts both record.
_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
TERRA_IMAGES = RemoteFile(f"{_LILA}/eccv_18_all_images_sm.tar.gz", 6_492_615_601)
TERRA_ANNOTATIONS = RemoteFile(f"{_LILA}/eccv_18_annotations.tar.gz", 2_997_071)

# From the same script. These are on Google Drive, which rations downloads and answers a program
# with a confirmation page, so they are left to a browser.
PACS_PAGE = "http://www.eecs.qmul.ac.uk/~dl307/project_iccv2017"
PACS_ARCHIVE = "https://drive.google.com/uc?id=1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"
VLCS_PAGE = PACS_PAGE
VLCS_ARCHIVE = "https://drive.google.com/uc?id=1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"
OFFICE_HOME_PAGE = "http://hemanthdv.org/OfficeHome-Dataset/"
OFFICE_HOME_ARCHIVE = "https://drive.google.com/uc?id=1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"
